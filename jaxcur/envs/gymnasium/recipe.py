"""How to make a Gymnasium task's environment from the keys that the user gave."""

import contextlib
import dataclasses
import functools
import importlib
import io
import itertools
import pkgutil
import threading
from collections.abc import Callable, Container, Iterable, Iterator, Mapping, Sequence
from typing import Any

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
    names_element,
    overlap,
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


@dataclasses.dataclass
class _Constructed:
    """What constructing an environment has shown. A recipe shares this cache with its copies."""

    cache_key = "a cache"  # Whoever walks through a recipe finds nothing here that can change.

    env_class: type | None = None  # The class of the unwrapped environment.
    # By the paths of the nested attributes.
    shared: dict[tuple[str, ...], SharedObjects] = dataclasses.field(default_factory=dict)


@dataclasses.dataclass(frozen=True, kw_only=True)
class Recipe:
    """All that is needed to make an instance of a task's environment.

    `fixes_draws` and the three fields after it are remedies, which keep instances repeatable and
    apart. `inspection.py` finds out which of them an environment needs.

    Attributes:
      env: A registered id, or a function that makes the environment.
      arguments: For that function, or for `gymnasium.make`.
      wrappers: Functions that each wrap an environment, innermost first.
      options: For each `reset`.
      attributes: The values to set on the unwrapped environment, by their paths.
      score_reward: "own" or "wrapped", if the user has said which reward is scored.
      fixes_draws: Whether each construction gets the same random numbers.
      global_generators: The libraries whose global generator the environment draws from.
      program_generators: Whether the environment draws from a generator in the user's code.
      own_process: Whether each instance needs a process. `make` ignores this, so that jaxcur can
        look into an instance.
    """

    env: str | Callable[..., Any]
    arguments: Mapping[str, Any]
    wrappers: tuple[Wrapper, ...]
    options: Mapping[str, Any] = dataclasses.field(default_factory=dict)
    attributes: Mapping[str, Any] = dataclasses.field(default_factory=dict)
    score_reward: str | None = None
    fixes_draws: bool = False
    global_generators: tuple[str, ...] = ()
    program_generators: bool = False
    own_process: bool = False
    _cache: _Constructed = dataclasses.field(
        default_factory=_Constructed, repr=False, compare=False
    )

    @classmethod
    def of(
        cls, env: str | Callable[..., Any], keys: Mapping[str, Any], wrappers: tuple[Wrapper, ...]
    ) -> "Recipe":
        """Sorts a task's keys into the constructor's and jaxcur's, and checks their names."""
        constructor = _constructor(env)
        named = named_parameters(constructor) if constructor else {}
        fields = {key: value for key, value in keys.items() if key in _OURS and key not in named}
        arguments = {key: value for key, value in keys.items() if key not in fields}
        if "max_steps" in keys and constructor and not takes(constructor, "max_steps"):
            raise InputError(
                "max_steps: the time limit belongs to the Task, as Task(max_steps=...)"
            )
        if constructor:
            for_constructor = [
                key for key in arguments if not (isinstance(env, str) and key in _OF_MAKE)
            ]
            check_names(constructor, for_constructor, [*_OURS, "wrappers", "max_steps"])
            arguments = converted(constructor, arguments)
        for key in fields.keys() & {"options", "attributes"}:
            if not isinstance(fields[key], Mapping):
                raise InputError(f"{key}: should be a table, not {fields[key]!r:.60}")
        if "options" in fields:
            fields["options"] = plain_meaning("options", fields["options"], KeyType(), constructor)
        if "score_reward" in fields:
            fields["score_reward"] = keyword(
                "score_reward", fields["score_reward"], ["own", "wrapped"]
            )
        return cls(env=env, arguments=arguments, wrappers=wrappers, **fields)

    @property
    def is_plain(self) -> bool:
        """Whether the environment is a registered one, with nothing added."""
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
        paths = tuple(map(path_of, nested))
        if paths and paths not in self._cache.shared:
            self._cache.shared[paths] = SharedObjects(self._pinned_env, paths)
        env = self._pinned_env(max_steps)
        try:
            if paths:
                self._cache.shared[paths].replace_in(env.unwrapped)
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
        with _pinned(self._env_class(), plain) if plain else contextlib.nullcontext():
            env = self._constructed(max_steps)
        for name, value in plain.items():
            setattr(env.unwrapped, name, value)
        return env

    def _drawing(self) -> contextlib.AbstractContextManager[object]:
        """Returns a context in which random draws are fixed, if the recipe needs that."""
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
        """Returns a recipe with other values for some keys, whose names have been checked."""
        tables = {"wrappers": self.wrappers, "options": self.options, "attributes": self.attributes}
        keys = changed_keys(tables | dict(self.arguments), changes)
        fields = {name: keys.pop(name) for name in tables if name not in self.arguments}
        self._env_class()  # Cached from this recipe, the class does not depend on any change.
        return dataclasses.replace(self, arguments=keys, **fields)

    def at_end(self, end: int) -> "Recipe":
        """Returns the recipe with each drawn attribute fixed at its first (0) or last (1) array."""
        return dataclasses.replace(self, attributes=at_end(self.attributes, end))

    def for_drawing(self) -> "Recipe | None":
        """Returns a recipe whose environment can render RGB images, or None if none can."""
        with contextlib.closing(self.make()) as env:
            if "rgb_array" not in env.metadata.get("render_modes", ()):
                return None
        if not (isinstance(self.env, str) or "render_mode" in named_parameters(self.env)):
            return self
        arguments = {**self.arguments, "render_mode": "rgb_array"}
        return dataclasses.replace(self, arguments=arguments, _cache=_Constructed())

    def _env_class(self) -> type:
        """Returns the class of the unwrapped environment."""
        if self._cache.env_class is None:
            with contextlib.closing(self._constructed()) as env:
                self._cache.env_class = type(env.unwrapped)
        return self._cache.env_class

    def checked(self) -> "Recipe":
        """Returns the recipe with whole paths for its attributes, and refuses unusable paths."""
        if not self.attributes:
            return self
        with contextlib.closing(self._constructed()) as env:
            self._cache.env_class = env_class = type(env.unwrapped)
            attributes = dict(with_paths(env.unwrapped, self.attributes))
            for name, value in attributes.items():
                kind = KeyType.like(read(env.unwrapped, path_of(name)))
                attributes[name] = plain_meaning(f"attributes.{name}", value, kind, env_class)
        recipe = dataclasses.replace(self, attributes=attributes)
        if paths := list(map(path_of, recipe.split_attributes()[1])):
            # A draw may only rarely come near an end that is impossible, such as a negative mass.
            for end in ends_of(attributes):
                _check_reset_keeps(recipe.at_end(end), paths)
        return recipe

    def check_no_overlap(self, names: Sequence[str]) -> None:
        """Raises `InputError` if a drawn attribute or a named element overlaps another name.

        An element's name hides its index, so the user may not see that one axis undoes another.
        """
        doubtful = {name for name in names if is_drawn(name) or names_element(name)}
        if not doubtful or len(names) < 2:
            return
        with contextlib.closing(self.make()) as env:
            for pair in itertools.combinations(names, 2):
                first, second = map(path_of, pair)
                if doubtful.intersection(pair) and overlap(env.unwrapped, first, second):
                    raise InputError(
                        f"the axes attributes.{first} and attributes.{second} set some of the "
                        "same numbers; keep them apart, with a slice such as body_mass[2:]"
                    )

    def split_attributes(self) -> tuple[dict[str, Any], dict[str, Any]]:
        """Returns the plain attributes, which the constructor sees, and the nested attributes."""
        nested = {path: x for path, x in self.attributes.items() if is_nested(path)}
        return {name: x for name, x in self.attributes.items() if name not in nested}, nested

    def can_retune(self, keys: Iterable[str]) -> bool:
        """Returns whether a live environment can take other values for all of these keys."""
        pairs = [key.split(".", 1) for key in keys]
        return not self.own_process and all(
            rest
            and table not in self.arguments
            and (table == "options" or (table == "attributes" and is_nested(rest[0])))
            for table, *rest in pairs
        )

    def retune(self, env: Any) -> None:
        """Gives this recipe's `options` and nested attributes to an environment that had others."""
        from jaxcur.envs.gymnasium.wrappers import DrawnAttributes, ResetOptions, layers

        nested = self.split_attributes()[1]
        is_set_at_reset = False
        for layer in layers(env):
            if isinstance(layer, ResetOptions):
                layer.reset_options = self.options
            elif isinstance(layer, DrawnAttributes):
                layer.nested_attributes = nested
                is_set_at_reset = True
        if not is_set_at_reset:
            write_nested(env.unwrapped, own_copy(nested))

    def derives_from_attributes(self) -> bool:
        """Returns whether the constructor computes other numbers from the task's attributes."""
        if not self.attributes:
            return False
        with contextlib.closing(self._constructed()) as plain:
            usual = _numbers(plain.unwrapped, self.attributes)
        with contextlib.closing(self.make()) as env:
            return usual != _numbers(env.unwrapped, self.attributes)


def _check_reset_keeps(recipe: Recipe, paths: Sequence[str]) -> None:
    """Raises `InputError` if a reset overwrites the attribute at any of these paths."""
    with contextlib.closing(recipe.make()) as env:
        before = {path: repr(read(env.unwrapped, path)) for path in paths}
        env.reset(seed=0)
        for path in (p for p in paths if repr(read(env.unwrapped, p)) != before[p]):
            raise InputError(
                f"attributes.{path}: `reset` sets it again, so it would have no effect; change the "
                "argument or the attribute from which `reset` computes it"
            )


@contextlib.contextmanager
def _pinned(env_class: Any, values: Mapping[str, Any]) -> Iterator[None]:
    """Makes a class's constructor assign these `values` in place of its own, in this thread.

    What the constructor derives from those attributes then follows the task's values. The class is
    changed for that time, since `gymnasium.make` or the user's function creates the instance.
    """
    thread = threading.get_ident()
    with _pinning:
        usual = env_class.__setattr__
        declared = vars(env_class).get("__setattr__")

        def assign(env: Any, name: str, value: Any) -> None:
            usual(env, name, values.get(name, value) if threading.get_ident() == thread else value)

        env_class.__setattr__ = assign
        try:
            yield
        finally:
            if declared is None:
                del env_class.__setattr__
            else:
                env_class.__setattr__ = declared


def _numbers(env: Any, skipped: Container[str]) -> str:
    """Returns an environment's numbers, arrays and spaces as text that can be compared."""
    kinds = int, float, np.number, np.ndarray, import_extra("gymnasium", "gymnasium").Space
    return repr({n: v for n, v in vars(env).items() if isinstance(v, kinds) and n not in skipped})


def _constructor(env: str | Callable[..., Any]) -> Callable[..., Any] | None:
    """Returns the environment's class or function, or None if importing that fails."""
    if not isinstance(env, str):
        return env
    try:
        entry = import_extra("gymnasium", "gymnasium").registry[env].entry_point
        return pkgutil.resolve_name(entry) if isinstance(entry, str) else entry
    except Exception:  # Importing runs the user's code.
        return None


def registered_id(typed: str) -> str:
    """Returns the full id that a text stands for, and imports the module that registers it."""
    module, _, name = typed.strip().rpartition(":")
    for starts, package, extra in PLUGINS:
        is_known = name in import_extra("gymnasium", "gymnasium").registry
        if name.startswith(starts) and module in ("", package) and not is_known:
            # One of the plugins prints its release notes.
            with contextlib.redirect_stderr(io.StringIO()):
                import_extra(package, extra)
    try:
        importlib.import_module(module or "gymnasium")
    except Exception as error:  # Importing runs the user's code.
        raise InputError(f"env: {module!r} cannot be imported: {error!r}") from None
    specs = import_extra("gymnasium", "gymnasium").registry.values()
    versions = [spec for spec in specs if name in (spec.id, spec.id.rpartition("-v")[0])]
    return max(versions, key=lambda spec: spec.version or 0).id if versions else name


def wrapper_from(entry: str | Mapping[str, Any] | Wrapper) -> Wrapper:
    """Returns the function that an entry of `wrappers` names, with its arguments bound."""
    if callable(entry):
        return entry
    options = dict(entry) if isinstance(entry, Mapping) else {"name": entry}
    name = str(options.pop("name", ""))
    found = import_named("wrappers:", name, default_module="gymnasium.wrappers")
    with located("wrappers"):
        check_names(found, options)
        return functools.partial(found, **converted(found, options))


def changed_keys(keys: Mapping[str, Any], changes: Mapping[str, Any]) -> dict[str, Any]:
    """Returns the keys with these changes. "wrappers.Name.argument" changes that wrapper."""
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
        raise InputError(
            "write wrappers.NAME.ARGUMENT, where NAME is a wrapper that the task lists under "
            "`wrappers`"
        )
    names = [getattr(getattr(wrapper, "func", wrapper), "__name__", "") for wrapper in wrappers]
    if name not in names:
        raise unknown("wrapper", name, names)
    if names.count(name) > 1:
        raise InputError(f"the task has the wrapper {name} twice, so it is unclear which is meant")
    check_names(wrappers[names.index(name)], [argument])
    return names.index(name), argument
