"""Makes a domain from its name and keys, and variants of it with other values for some keys.

`behave_alike` tells whether a change of keys is known to have no effect.
"""

import contextlib
import dataclasses
import pkgutil
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import jax
import numpy as np
from jax.interpreters import partial_eval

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
from jaxcur.envs.task import Task
from jaxcur.errors import InputError, keyword, unknown

# Where the function is that makes each from a task's own keys.
DOMAINS = {
    "gridworld": "gridworld:GridWorld.from_map",
    "blockdude": "blockdude:BlockDude.from_map",
    "mountaincar": "mountaincar:MountainCar.create",
    "gymnax": "gymnax:Gymnax.create",
    "gymnasium": "gymnasium.domain:Gymnasium.create",
    "minigrid": "minigrid.domain:MiniGrid.create",
    "brax": "suites.physics:Brax.create",
    "playground": "suites.physics:Playground.create",
    "jumanji": "suites.games:Jumanji.create",
    "xminigrid": "suites.games:XLand.create",
    "craftax": "suites.games:Craftax.create",
}

Make = Callable[..., Any]


def domain_named(name: str) -> Callable[..., Any]:
    return pkgutil.resolve_name(f"jaxcur.envs.{DOMAINS[keyword('domain', name, DOMAINS)]}")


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
        is_kept = all(np.allclose(vars(made)[key], value) for value, made in variants)
        if is_kept and all(
            is_same(vars(x)[n], vars(domain)[n]) for _, x in variants for n in others
        ):
            action = random_action(domain, np.random.default_rng(0))
            value = jax.numpy.asarray(vars(domain)[key])
            jax.eval_shape(lambda x: play(with_parameters(domain, {key: x}), action), value)
            return True
    return False


def _own_keys(domain: Any) -> dict[str, Any]:
    """Returns the arguments that a domain was made with.

    A plain class is assumed to keep each argument in an attribute of the same name.
    """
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


def _like(current: Any, value: Any) -> Any:
    """Returns `value` as an array if `current` is an array, so that the variants can be stacked."""
    is_array = isinstance(current, np.generic | np.ndarray | jax.Array)
    return np.asarray(value, current.dtype) if is_array else value


def why_alike(first: Task, second: Task) -> str:
    """Returns why the physics of both tasks are certain to be the same, or an empty string."""
    if type(first.domain) is not type(second.domain) or first.max_steps != second.max_steps:
        return ""
    return first.domain.why_like(second.domain) if isinstance(first.domain, LibraryDomain) else ""


def behave_alike(first: Task, second: Task) -> bool:
    """Returns whether the same actions are known to give the same episodes in both tasks."""
    domains = first.domain, second.domain
    if first.max_steps != second.max_steps or not all(isinstance(d, Domain) for d in domains):
        return False
    if isinstance(first.domain, LibraryDomain):
        verdict = first.domain.behaves_like(second.domain)
        if verdict is not None:
            return verdict
    return _equal(_program(first), _program(second))


def _equal(first: list[Any], second: list[Any]) -> bool:
    def same(ours: Any, theirs: Any) -> bool:
        return np.array_equal(ours, theirs, equal_nan=np.asarray(ours).dtype.kind == "f")

    return len(first) == len(second) and all(map(same, first, second))


def _program(task: Task) -> list[Any]:
    """Returns the text and the constants of all that a step computes."""
    domain = task.compiled_form()
    action = random_action(task.domain, np.random.default_rng(0))
    # In training the domain's arrays are JAX's, which a traced number can index.
    domain = jax.tree.map(lambda x: jax.numpy.asarray(x) if type(x) is np.ndarray else x, domain)

    def play(key: jax.Array, action: jax.Array) -> Any:
        after, *outcome = domain.step(key, domain.reset(key), action)
        return after, outcome, domain.observe(after)

    closed = jax.make_jaxpr(play)(jax.random.key(0), action)
    live, _ = partial_eval.dce_jaxpr(closed.jaxpr, [True] * len(closed.jaxpr.outvars))
    return [str(live), *closed.consts]
