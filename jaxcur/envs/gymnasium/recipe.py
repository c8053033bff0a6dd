"""How to make a Gymnasium task's environment from the keys that the user gave."""

import dataclasses
import functools
import importlib
import pkgutil
from collections.abc import Callable, Mapping
from typing import Any

from jaxcur.arguments import check_names, converted, named_parameters
from jaxcur.errors import InputError, import_extra, keyword, located, unknown

Wrapper = Callable[[Any], Any]
_OF_MAKE = ("max_episode_steps", "disable_env_checker")
_OURS = ("options", "attributes", "score_reward")  # Unless the constructor has such a parameter.


@dataclasses.dataclass(frozen=True, kw_only=True)
class Recipe:
    env: str | Callable[..., Any]
    arguments: Mapping[str, Any]  # For the constructor, or for `gymnasium.make`.
    wrappers: tuple[Wrapper, ...]
    options: Mapping[str, Any] = dataclasses.field(default_factory=dict)  # For `reset`.
    attributes: Mapping[str, Any] = dataclasses.field(default_factory=dict)
    score_reward: str | None = None  # "own" or "wrapped"

    @classmethod
    def of(
        cls, env: str | Callable[..., Any], keys: Mapping[str, Any], wrappers: tuple[Wrapper, ...]
    ) -> "Recipe":
        constructor = _constructor(env)
        named = named_parameters(constructor) if constructor else {}
        ours = {key: value for key, value in keys.items() if key in _OURS and key not in named}
        arguments = {key: value for key, value in keys.items() if key not in ours}
        if constructor:
            own = [key for key in arguments if not (isinstance(env, str) and key in _OF_MAKE)]
            check_names(constructor, own, [*_OURS, "wrappers", "max_steps"])
            arguments = converted(constructor, arguments)
        for key in ours.keys() & {"options", "attributes"}:
            if not isinstance(ours[key], Mapping):
                raise InputError(f"{key}: should be a table, not {ours[key]!r:.60}")
        if "score_reward" in ours:
            ours["score_reward"] = keyword("score_reward", ours["score_reward"], ["own", "wrapped"])
        return cls(env=env, arguments=arguments, wrappers=wrappers, **ours)

    @property
    def is_plain(self) -> bool:
        return isinstance(self.env, str) and not (self.wrappers or self.options or self.attributes)

    def make(self, max_steps: int | None = None) -> Any:
        """`max_steps` replaces a registered time limit."""
        from jaxcur.envs.gymnasium.wrappers import ResetOptions

        gymnasium = import_extra("gymnasium", "gymnasium")
        if isinstance(self.env, str):
            limit = {"max_episode_steps": max_steps} if max_steps else {}
            env = gymnasium.make(self.env, **{**self.arguments, **limit})
        else:
            env = self.env(**self.arguments)
        if not isinstance(env, gymnasium.Env):
            raise TypeError(f"it gave {env!r:.60}, and not a gymnasium.Env")
        for name, value in self.attributes.items():
            if not hasattr(env.unwrapped, name):
                raise unknown("attribute", name, [n for n in vars(env.unwrapped) if n[0] != "_"])
            if isinstance(value, str) and isinstance(getattr(env.unwrapped, name), int | float):
                raise InputError(f"attributes.{name}: {value!r} is text; write it without quotes")
            setattr(env.unwrapped, name, value)
        env = ResetOptions(env, self.options) if self.options else env
        return functools.reduce(lambda inner, wrap: wrap(inner), self.wrappers, env)


def _constructor(env: str | Callable[..., Any]) -> Callable[..., Any] | None:
    """Returns None if it cannot be imported. Making the environment then says why."""
    if not isinstance(env, str):
        return env
    try:
        entry = import_extra("gymnasium", "gymnasium").registry[env].entry_point
        return pkgutil.resolve_name(entry) if isinstance(entry, str) else entry
    except Exception:  # Importing runs the user's code.
        return None


def registered_id(typed: str) -> str:
    """Imports the module that registers an id. Workers are then given the registration."""
    module, _, name = typed.strip().rpartition(":")
    if not module and name.startswith(("MiniGrid-", "BabyAI-")):
        import_extra("minigrid", "minigrid")
    try:
        importlib.import_module(module or "gymnasium")
    except Exception as error:  # Importing runs the user's code.
        raise InputError(f"env: {module!r} cannot be imported: {error!r}") from None
    specs = import_extra("gymnasium", "gymnasium").registry.values()
    versions = [spec for spec in specs if name in (spec.id, spec.id.rpartition("-v")[0])]
    return max(versions, key=lambda spec: spec.version or 0).id if versions else name


def wrapper_from(given: str | Mapping[str, Any] | Wrapper) -> Wrapper:
    if callable(given):
        return given
    options = dict(given) if isinstance(given, Mapping) else {"name": given}
    name = str(options.pop("name", ""))
    try:
        found = pkgutil.resolve_name(
            name if {":", "."} & set(name) else f"gymnasium.wrappers:{name}"
        )
    except Exception as error:  # Importing runs the user's code.
        raise InputError(f"wrappers: {name!r} cannot be imported: {error!r}") from None
    with located("wrappers"):
        check_names(found, options)
        return functools.partial(found, **converted(found, options))
