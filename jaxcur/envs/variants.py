"""Makes a domain again with other values for some of its keys."""

import dataclasses
from collections.abc import Callable, Mapping
from typing import Any

import jax
import numpy as np

from jaxcur.arguments import check_names, named_parameters
from jaxcur.envs.traits import BuiltInDomain
from jaxcur.errors import InputError, unknown

Make = Callable[..., Any]


def variant(domain: Any, make: Make | None, changes: Mapping[str, Any]) -> Any:
    """`make` takes the changes alone. A key such as "options.x" changes one entry of a table."""
    if make:
        check_names(make, changes)
        return make(**changes)
    if isinstance(domain, BuiltInDomain):
        keys = domain.own_keys()
        for key, value in changes.items():
            table, _, name = key.partition(".")
            keys[table] = {**keys.get(table, {}), name: value} if name else value
        if creator := getattr(domain, "create", None):
            check_names(creator, (key.partition(".")[0] for key in changes))
        return domain.recreated(**keys)
    keys = _own_keys(domain)
    for key in changes.keys() - keys.keys():
        raise unknown("key", key, keys)
    keys |= {key: _like(keys[key], value) for key, value in changes.items()}
    return keys if isinstance(domain, Mapping) else type(domain)(**keys)


def own_value(domain: Any, make: Make | None, key: str) -> Any:
    """Returns None if it is unknown."""
    if make:
        parameter = named_parameters(make).get(key)
        has_default = parameter and parameter.default is not parameter.empty
        value = parameter.default if parameter and has_default else getattr(domain, key, None)
    elif isinstance(domain, BuiltInDomain):
        value = domain.own_value(key)
    else:
        value = _own_keys(domain).get(key)
    if isinstance(value, np.floating):
        return float(str(value))
    return value.tolist() if isinstance(value, np.generic | np.ndarray | jax.Array) else value


def _own_keys(domain: Any) -> dict[str, Any]:
    """A plain class is taken to keep each argument in an attribute of the same name."""
    if isinstance(domain, Mapping):
        return dict(domain)
    if dataclasses.is_dataclass(domain):
        names = [field.name for field in dataclasses.fields(domain) if field.init]
    else:
        names = list(named_parameters(type(domain)))
    if not names or not all(hasattr(domain, name) for name in names):
        raise InputError(
            f"jaxcur cannot tell how to make another {type(domain).__name__}; give the task "
            "`make`, "
            "a function from the axes' values to a domain"
        )
    return {name: getattr(domain, name) for name in names}


def _like(own: Any, value: Any) -> Any:
    """An array stays one, so that the variants can be stacked."""
    is_array = isinstance(own, np.generic | np.ndarray | jax.Array)
    return np.asarray(value, own.dtype) if is_array else value
