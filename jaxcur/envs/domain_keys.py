"""Makes a domain again with other values for some of its keys."""

import contextlib
import dataclasses
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import jax
import numpy as np

from jaxcur.arguments import (
    KeyType,
    check_names,
    named_parameters,
    plain_meaning,
    with_plain_meanings,
)
from jaxcur.envs.built_in import (
    ONLY_ATTRIBUTES_ARE_DRAWN,
    BuiltInDomain,
    LibraryDomain,
    random_action,
)
from jaxcur.envs.dynamics import with_parameters
from jaxcur.envs.protocol import Domain
from jaxcur.envs.stacking import is_same, play
from jaxcur.errors import InputError, unknown

Make = Callable[..., Any]


def variant(domain: Any, make: Make | None, changes: Mapping[str, Any]) -> Any:
    """Returns the domain with other values for some keys. `make`, if given, gets only those."""
    if make:
        check_names(make, changes)
        return make(**with_plain_meanings(make, changes))
    if isinstance(domain, BuiltInDomain):
        return domain.changed(changes)
    keys = _own_keys(domain)
    for key in changes.keys() - keys.keys():
        raise unknown("key", key, keys)
    for key, value in changes.items():
        meant = plain_meaning(key, value, KeyType.like(keys[key]), type(domain))
        keys[key] = _like(keys[key], meant)
    return keys if isinstance(domain, Mapping) else type(domain)(**keys)


def own_value(domain: Any, make: Make | None, key: str) -> Any:
    """Returns the domain's value for a key, be it given or a default, or None if it is unknown."""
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


def key_for_draws(domain: Any, make: Make | None, key: str, *, log: bool) -> str:
    """Returns a key that takes two arrays, between which each episode draws `key`'s array."""
    if make or not isinstance(domain, LibraryDomain):
        raise InputError(ONLY_ATTRIBUTES_ARE_DRAWN)
    return domain.key_for_draws(key, log=log)


def takes_parameter(domain: Any, key: str, variants: Sequence[tuple[Any, Any]]) -> bool:
    """Returns whether a key can be a traced number, so that it needs no listed variants.

    Args:
      domain: The final task's domain.
      key: The key that varies.
      variants: Pairs of a value for the key and the domain that is made with that value. Setting
        the key's attribute alone has to give exactly those domains.
    """
    if isinstance(domain, LibraryDomain):
        return domain.takes_parameter(key)
    if not isinstance(domain, Domain):
        return False
    # The constructor may derive other attributes from it, and it may set a shape or decide an `if`.
    with contextlib.suppress(Exception):
        others = vars(domain).keys() - {key, "variables"}
        is_kept = all(np.allclose(vars(each)[key], value) for value, each in variants)
        if is_kept and all(
            is_same(vars(x)[n], vars(domain)[n]) for _, x in variants for n in others
        ):
            action = random_action(domain, np.random.default_rng(0))
            value = jax.numpy.asarray(vars(domain)[key])
            jax.eval_shape(lambda x: play(with_parameters(domain, {key: x}), action), value)
            return True
    return False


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
    """Returns `value` as an array if `own` is one, so that the variants can be stacked."""
    is_array = isinstance(own, np.generic | np.ndarray | jax.Array)
    return np.asarray(value, own.dtype) if is_array else value
