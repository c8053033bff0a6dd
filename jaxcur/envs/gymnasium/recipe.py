"""How to make a Gymnasium task's environment from the keys that the user gave."""

import contextlib
import copy
import dataclasses
import functools
import importlib
import io
import pkgutil
import threading
from collections.abc import Callable, Container, Iterable, Iterator, Mapping, Sequence
from typing import Any
from unittest import mock

import numpy as np

from jaxcur.arguments import (
    KeyType,
    check_names,
    converted,
    named_parameters,
    plain_meaning,
    takes,
    with_entries,
)
from jaxcur.envs.gymnasium.attributes import (
    at_end,
    drawn,
    ends_of,
    is_drawn,
    is_nested,
    path_of,
    read,
    with_paths,
    write_nested,
)
from jaxcur.envs.gymnasium.shared_objects import (
    KINDS,
    SharedObjects,
    fixed_draws,
    own_copy,
    shared_generators,
)
from jaxcur.envs.mujoco_setup import warn_once_in_mujoco
from jaxcur.errors import InputError, import_extra, import_named, keyword, located, unknown
from jaxcur.parallel.shared_state import reachable

Wrapper = Callable[[Any], Any]
_OF_MAKE = ("max_episode_steps", "disable_env_checker")
_OURS = ("options", "attributes", "score_reward")  # Unless the constructor has such a parameter.
# The packages that register the ids with these starts, and the extras that install them.
PLUGINS = (
    (("MiniGrid-", "BabyAI-"), "minigrid", "minigrid"),
    (
        (
            "Fetch",
            "PointMaze_",
            "AntMaze_",
            "HandReach",
            "HandManipulate",
            "AdroitHand",
            "FrankaKitchen",
        ),
        "gymnasium_robotics",
        "robotics",
    ),
)
_pinning = threading.RLock()


@dataclasses.dataclass(frozen=True, kw_only=True)
class Recipe:
    env: str | Callable[..., Any]
    arguments: Mapping[str, Any]  # For the constructor, or for `gymnasium.make`.
    wrappers: tuple[Wrapper, ...]
    options: Mapping[str, Any] = dataclasses.field(default_factory=dict)  # For `reset`.
    attributes: Mapping[str, Any] = dataclasses.field(default_factory=dict)
    score_reward: str | None = None  # "own" or "wrapped"
    # What keeps its instances repeatable and apart. `inspection.py` finds out which it needs.
    fixes_draws: bool = False  # Whether each construction gets the same random numbers.
    global_generators: tuple[str, ...] = ()  # The libraries whose global generator it uses.
    program_generators: bool = False  # Whether it draws from a generator in the user's code.
    own_process: bool = False  # `make` ignores this, so that an instance can be looked into.

    @classmethod
    def of(
        cls, env: str | Callable[..., Any], keys: Mapping[str, Any], wrappers: tuple[Wrapper, ...]
    ) -> "Recipe":
        constructor = _constructor(env)
        named = named_parameters(constructor) if constructor else {}
        ours = {key: value for key, value in keys.items() if key in _OURS and key not in named}
        arguments = {key: value for key, value in keys.items() if key not in ours}
        if "max_steps" in keys and constructor and not takes(constructor, "max_steps"):
            raise InputError(
                "max_steps: the time limit belongs to the Task, as Task(max_steps=...)"
            )
        if constructor:
            own = [key for key in arguments if not (isinstance(env, str) and key in _OF_MAKE)]
            check_names(constructor, own, [*_OURS, "wrappers", "max_steps"])
            arguments = converted(constructor, arguments)
        for key in ours.keys() & {"options", "attributes"}:
            if not isinstance(ours[key], Mapping):
                raise InputError(f"{key}: should be a table, not {ours[key]!r:.60}")
        if "options" in ours:
            ours["options"] = plain_meaning("options", ours["options"], KeyType(), constructor)
        if "score_reward" in ours:
            ours["score_reward"] = keyword("score_reward", ours["score_reward"], ["own", "wrapped"])
        return cls(env=env, arguments=arguments, wrappers=wrappers, **ours)

    @property
    def is_plain(self) -> bool:
        return isinstance(self.env, str) and not (self.wrappers or self.options or self.attributes)

    @property
    def has_remedies(self) -> bool:
        shares_generators = bool(self.global_generators) or self.program_generators
        return self.fixes_draws or shares_generators or self.own_process

    def make(self, max_steps: int | None = None) -> Any:
        """Returns a new environment, made from a copy of the arguments.

        `max_steps` replaces a registered time limit.
        """
        from jaxcur.envs.gymnasium.wrappers import DrawnAttributes, OwnGenerators, ResetOptions

        nested = own_copy(self.split_attributes()[1])
        if (paths := tuple(map(path_of, nested))) and paths not in self._shared:
            self._shared[paths] = SharedObjects(self._pinned_env, paths)
        env = self._pinned_env(max_steps)
        try:
            if paths:
                self._shared[paths].replace_in(env.unwrapped)
            if any(map(is_drawn, nested)):
                # Wrappers and checks then see a typical episode's numbers before the first reset.
                write_nested(env.unwrapped, drawn(nested, np.random.default_rng(0)))
                env = DrawnAttributes(env, nested)
            else:
                write_nested(env.unwrapped, nested)
            env = ResetOptions(env, self.options) if self.options else env
            with self._drawing():
                for wrap in own_copy(self.wrappers):
                    env = wrap(env)
        except BaseException:
            env.close()
            raise
        of_program = reachable(self, KINDS) if self.program_generators else ()
        generators = shared_generators(self.global_generators, of_program)
        return OwnGenerators(env, generators) if generators else env

    def _pinned_env(self, max_steps: int | None = None) -> Any:
        """Returns a new environment with the plain attributes, and without our wrappers."""
        plain = own_copy(self.split_attributes()[0])
        with _pinned(self._class, plain) if plain else contextlib.nullcontext():
            env = self._constructed(max_steps)
        for name, value in plain.items():
            setattr(env.unwrapped, name, value)
        return env

    def _drawing(self) -> contextlib.AbstractContextManager[object]:
        return fixed_draws() if self.fixes_draws else contextlib.nullcontext()

    def _constructed(self, max_steps: int | None = None) -> Any:
        gymnasium = import_extra("gymnasium", "gymnasium")
        arguments = own_copy(dict(self.arguments))
        with self._drawing():
            if isinstance(self.env, str):
                limit = {"max_episode_steps": max_steps} if max_steps else {}
                env = gymnasium.make(self.env, **{**arguments, **limit})
            elif isinstance(self.env, functools.partial):
                env = own_copy(self.env)(**arguments)
            else:
                env = self.env(**arguments)
        warn_once_in_mujoco()
        if not isinstance(env, gymnasium.Env):
            raise TypeError(f"it gave {env!r:.60}, and not a gymnasium.Env")
        return env

    def changed(self, changes: Mapping[str, Any]) -> "Recipe":
        """Takes keys as an axis names them. Their names have been checked before."""
        own = {"options": self.options, "attributes": self.attributes}
        keys = changed_keys({"wrappers": self.wrappers} | own | dict(self.arguments), changes)
        ours = {key: keys.pop(key) for key in (*own, "wrappers") if key not in self.arguments}
        other = dataclasses.replace(self, arguments=keys, **ours)
        vars(other).update(_class=self._class, _shared=self._shared)
        return other

    def replace(self, **fields: Any) -> "Recipe":
        """Returns a copy with other values for some fields. It keeps what has been cached."""
        other = copy.copy(self)
        vars(other).update(fields)
        return other

    @functools.cached_property
    def _shared(self) -> dict[tuple[str, ...], SharedObjects]:
        """By the paths of the nested attributes. It is filled as they are met."""
        return {}

    @functools.cached_property
    def _class(self) -> type:
        """Of the unwrapped environment."""
        with contextlib.closing(self._constructed()) as env:
            return type(env.unwrapped)

    def checked(self) -> "Recipe":
        """Returns it with each attribute under its whole path, and refuses those that it lacks."""
        if not self.attributes:
            return self
        with contextlib.closing(self._constructed()) as env:
            attributes = dict(with_paths(env.unwrapped, self.attributes))
            for name, value in attributes.items():
                kind, reader = KeyType.like(read(env.unwrapped, path_of(name))), type(env.unwrapped)
                attributes[name] = plain_meaning(f"attributes.{name}", value, kind, reader)
        recipe = dataclasses.replace(self, attributes=attributes)
        vars(recipe).update(_class=type(env.unwrapped))
        if paths := list(map(path_of, recipe.split_attributes()[1])):
            # A draw may only rarely come near an end that is impossible, such as a negative mass.
            for end in ends_of(attributes):
                _check_reset_keeps(recipe.replace(attributes=at_end(attributes, end)), paths)
        return recipe

    def split_attributes(self) -> tuple[dict[str, Any], dict[str, Any]]:
        """Returns the plain ones, which the constructor may derive others from, and the nested."""
        nested = {path: x for path, x in self.attributes.items() if is_nested(path)}
        return {name: x for name, x in self.attributes.items() if name not in nested}, nested

    def can_retune(self, keys: Iterable[str]) -> bool:
        """Whether a live environment can take other values for all of these."""
        pairs = [key.split(".", 1) for key in keys]
        return not self.own_process and all(
            rest
            and table not in self.arguments
            and (table == "options" or (table == "attributes" and is_nested(rest[0])))
            for table, *rest in pairs
        )

    def retune(self, env: Any) -> None:
        """Gives these `options` and nested attributes to an environment that had others."""
        from jaxcur.envs.gymnasium.wrappers import DrawnAttributes, ResetOptions, layers

        nested, is_set_at_reset = self.split_attributes()[1], False
        for layer in layers(env):
            if isinstance(layer, ResetOptions):
                layer.reset_options = self.options
            elif isinstance(layer, DrawnAttributes):
                layer.nested_attributes, is_set_at_reset = nested, True
        if not is_set_at_reset:
            write_nested(env.unwrapped, own_copy(nested))

    def derives_from_attributes(self) -> bool:
        """Whether the constructor computes other numbers from them."""
        if not self.attributes:
            return False
        with contextlib.closing(self._constructed()) as plain:
            usual = _numbers(plain.unwrapped, self.attributes)
        with contextlib.closing(self.make()) as env:
            return usual != _numbers(env.unwrapped, self.attributes)


def _check_reset_keeps(recipe: Recipe, paths: Sequence[str]) -> None:
    with contextlib.closing(recipe.make()) as env:
        before = {path: repr(read(env.unwrapped, path)) for path in paths}
        env.reset(seed=0)
        for path in (p for p in paths if repr(read(env.unwrapped, p)) != before[p]):
            raise InputError(
                f"attributes.{path}: `reset` sets it again, so it would have no effect; "
                "vary what that is made from"
            )


@contextlib.contextmanager
def _pinned(kind: type, values: Mapping[str, Any]) -> Iterator[None]:
    """A constructor then assigns these values in place of its own, and derives others from them."""
    thread = threading.get_ident()
    with _pinning:
        usual: Any = kind.__setattr__

        def assign(env: Any, name: str, value: Any) -> None:
            usual(env, name, values.get(name, value) if threading.get_ident() == thread else value)

        with mock.patch.object(kind, "__setattr__", assign):
            yield


def _numbers(env: Any, skipped: Container[str]) -> str:
    kinds = int, float, np.number, np.ndarray, import_extra("gymnasium", "gymnasium").Space
    return repr({n: v for n, v in vars(env).items() if isinstance(v, kinds) and n not in skipped})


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
    for starts, package, extra in PLUGINS:
        is_known = name in import_extra("gymnasium", "gymnasium").registry
        if name.startswith(starts) and module in ("", package) and not is_known:
            with contextlib.redirect_stderr(io.StringIO()):  # One prints its release notes.
                import_extra(package, extra)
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
    found = import_named("wrappers:", name, default_module="gymnasium.wrappers")
    with located("wrappers"):
        check_names(found, options)
        return functools.partial(found, **converted(found, options))


def changed_keys(keys: Mapping[str, Any], changes: Mapping[str, Any]) -> dict[str, Any]:
    """Like `with_entries`. A change "wrappers.Name.argument" is to that wrapper."""
    of_wrappers = {key: value for key, value in changes.items() if key.startswith("wrappers.")}
    changed = with_entries(keys, {k: v for k, v in changes.items() if k not in of_wrappers})
    for key, value in of_wrappers.items():
        wrappers = list(map(wrapper_from, changed["wrappers"]))
        index, argument = wrapper_argument(wrappers, key)
        wrappers[index] = functools.partial(wrappers[index], **{argument: value})
        changed["wrappers"] = tuple(wrappers)
    return changed


def wrapper_argument(wrappers: Sequence[Wrapper], key: str) -> tuple[int, str]:
    """Takes "wrappers.Name.argument", and returns that wrapper's index and the argument."""
    name, _, argument = key.removeprefix("wrappers.").rpartition(".")
    if not (name and wrappers):
        raise InputError("write wrappers.NAME.ARGUMENT, for one that the task has under `wrappers`")
    names = [getattr(getattr(each, "func", each), "__name__", "") for each in wrappers]
    if name not in names:
        raise unknown("wrapper", name, names)
    if names.count(name) > 1:
        raise InputError(f"the task has the wrapper {name} twice, so it is unclear which is meant")
    check_names(wrappers[names.index(name)], [argument])
    return names.index(name), argument
