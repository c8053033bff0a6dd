"""A task: a domain with a name, a training length and a time limit."""

import dataclasses
import functools
import unicodedata
import weakref
from collections.abc import Callable, Mapping
from typing import Annotated, Any, TypeVar

from pydantic import AfterValidator, Field

from jaxcur import limits
from jaxcur.envs.built_in import LibraryDomain, spec_of
from jaxcur.envs.capabilities import PythonEnvironment
from jaxcur.envs.maps import GridMap
from jaxcur.envs.protocol import Domain, Spec
from jaxcur.envs.tabulation import Transitions, tabulate, uses_randomness
from jaxcur.errors import InputError, clean_name, located, unknown
from jaxcur.validation import Count, Number, Schema, validated


def _task_name(name: str) -> str:
    name = clean_name(name)
    # Control characters and line breaks. Some scripts need other invisible characters.
    broken = {"Cc", "Cs", "Zl", "Zp"} & set(map(unicodedata.category, name))
    if not name or "," in name or broken:
        raise ValueError(f"{name!r} should be one line of text without commas")
    return name


def _range(bounds: list[float]) -> list[float]:
    if len(bounds) != 2 or bounds[0] == bounds[1]:
        raise ValueError(f"should be two different numbers, [low, high], not {bounds}")
    return bounds


_UNSET: Any = None
StepLimit = Annotated[Count, Field(le=limits.STEPS_PER_EPISODE)]


class VariableSettings(Schema):
    range: Annotated[list[Number], AfterValidator(_range)] | None = None
    # Narrower tiles than this are beyond float32.
    width: Annotated[Number, Field(ge=1e-4)] | None = None


class TaskSettings(Schema):
    name: Annotated[str, AfterValidator(_task_name)]
    episodes: Count | None = None
    steps: Annotated[Count, Field(le=limits.TASK_STEPS)] | None = None
    until: Number | None = None
    max_steps: StepLimit | None = None
    variables: Annotated[dict[str, VariableSettings], Field(min_length=1)] | None = None
    easier: dict[str, Any] | None = None
    vary: dict[str, Any] | None = None


@dataclasses.dataclass(frozen=True, eq=False, repr=False)
class Task:
    """A domain with a name, a length of training and a time limit: a source or a final task.

    Attributes:
      name: What curricula and reports call the task. It is one line without commas.
      domain: A `Domain`. For a learner of your own, it is whatever that learner understands.
      episodes: How many episodes an agent trains here. Give either this or `steps`.
      max_steps: The steps after which an episode is cut off. The default is the domain's
        `time_limit`, or else 50.
      variables: If given, only these of the domain's variables are used. It maps each name to a
        table with an optional "range", `[low, high]`, and an optional tile "width".
      steps: How many steps an agent trains here.
      until: An evaluation that reaches this return ends the training early.
      easier: For a final task, maps some of its domain's keys to easier values, easiest first.
      vary: For a final task, maps the keys that vary in its target to a `Choice`, `Spread` or
        `Items`.
      make: Takes values for the keys of `easier` and `vary` by name, and returns a domain. It is
        needed only where jaxcur cannot tell how to make another such domain.
      place: For a variant of a final task, its position on each axis. jaxcur sets this.

    Raises:
      InputError: If a value is invalid, or both `episodes` and `steps` are given.
    """

    name: str
    domain: Any
    episodes: int = _UNSET
    max_steps: int = _UNSET
    variables: Mapping[str, Any] | None = None
    _: dataclasses.KW_ONLY
    steps: int | None = None
    until: float | None = None
    easier: Mapping[str, Any] | None = None
    vary: Mapping[str, Any] | None = None
    make: Callable[..., Any] | None = None
    place: tuple[int, ...] | None = None

    def __post_init__(self) -> None:
        with located(f"task {self.name!r}"):
            settings = {key: getattr(self, key) for key in TaskSettings.model_fields}
            for key, value in validated(TaskSettings, settings):
                object.__setattr__(self, key, value)
            if self.episodes and self.steps:
                raise InputError("give episodes or steps, not both")
            if not self.max_steps:
                object.__setattr__(self, "max_steps", self.spec.time_limit)
            elif isinstance(self.domain, LibraryDomain):
                object.__setattr__(self, "domain", self.domain.with_time_limit(self.max_steps))
            if isinstance(self.domain, Domain):
                self._check_variables()

    def __repr__(self) -> str:
        until = "" if self.until is None else f" until {self.until:g}"
        kind = type(self.domain).__name__
        return f"<Task {self.name!r}: {kind}, {self.length or 0:,} {self.unit}{until}>"

    @property
    def has_axes(self) -> bool:
        """Whether the task heads a family of variants, through `easier` or `vary`."""
        return bool(self.easier or self.vary)

    @functools.cached_property
    def spec(self) -> Spec:
        """The domain's spaces, what is known of its episodes, and the cost of a step."""
        return spec_of(self.domain)

    @property
    def libraries(self) -> tuple[str, ...]:
        """The packages on whose versions a stored result in this task depends."""
        return self.domain.libraries if isinstance(self.domain, LibraryDomain) else ()

    def compiled_form(self, *, evaluation: bool = False) -> Any:
        """Prepares the domain for compiled code.

        Args:
          evaluation: Whether it is for evaluation, which may have other levels or rewards.

        Returns:
          The domain itself, or a pytree with the same functions that stands for it.
        """
        if isinstance(self.domain, LibraryDomain):
            return self.domain.compiled_form(evaluation=evaluation, max_steps=self.max_steps)
        return self.domain

    @property
    def length(self) -> int:
        """How long an agent trains here, in `unit`."""
        return self.steps or self.episodes

    @property
    def unit(self) -> str:
        """What `length` counts: "episodes" or "steps"."""
        return "episodes" if self.episodes else "steps"

    def __getstate__(self) -> dict[str, object]:
        """Leaves out the listing, which a worker rebuilds faster than it receives it."""
        return {field.name: getattr(self, field.name) for field in dataclasses.fields(self)}

    def lasting(self, length: int) -> "Task":
        """Changes how long the task trains, and keeps its unit.

        Args:
          length: A number of episodes or of steps, as `unit` says.

        Returns:
          A task with that length. This task is not changed.
        """
        changes: dict[str, Any] = {self.unit: length}
        return self if length == self.length else dataclasses.replace(self, **changes)

    def in_episodes(self, episodes: int) -> "Task":
        """Makes the task train for a number of episodes.

        Args:
          episodes: The number of episodes.

        Returns:
          A task with that length, and no `steps`. This task is not changed.
        """
        same = episodes == self.episodes
        return self if same else dataclasses.replace(self, episodes=episodes, steps=None)

    def in_steps(self, steps: int) -> "Task":
        """Makes the task train for a number of steps.

        Args:
          steps: The number of steps.

        Returns:
          A task with that length, and no `episodes`. This task is not changed.
        """
        return dataclasses.replace(self, episodes=_UNSET, steps=steps)

    def require_domain(self, learner: str) -> None:
        """Checks that a built-in learner can act in the task.

        Args:
          learner: The learner's name, for the message.

        Raises:
          InputError: If the domain is no `Domain`, or cannot take every action.
        """
        if not isinstance(self.domain, Domain):
            raise InputError(
                f"task {self.name!r}: {learner} needs a domain with actions, variables, reset, "
                "step and observe; for a Gymnasium environment, pass its id or a function that "
                "makes it to jaxcur.Gymnasium.create"
            )
        if isinstance(self.domain, PythonEnvironment) and self.domain.fault:
            raise InputError(f"task {self.name!r}: {self.domain.fault}")

    def _check_variables(self) -> None:
        offered = [variable.name for variable in self.domain.variables]
        if not offered or len(set(offered)) < len(offered):
            raise InputError("the domain needs one or more variables, with different names")
        for name in self.variables or ():
            if name not in offered:
                raise unknown("variable", name, offered)

    @functools.cached_property
    def listing(self) -> Transitions | None:
        """The reachable states and their transitions without noise, if those can be listed."""
        spec = self.spec
        if not isinstance(self.domain, Domain) or spec.python_callback:
            return None
        if spec.action_bounds or spec.action_choices:
            return None
        return tabulate(self._noiseless)

    @functools.cached_property
    def _noiseless(self) -> Any:
        return self.domain.without_noise() if isinstance(self.domain, GridMap) else self.domain

    @property
    def transitions(self) -> Transitions | None:
        """The `listing`, if the domain has no noise, so that it is the task's exact dynamics."""
        return self.listing if self._noiseless is self.domain else None

    @functools.cached_property
    def may_have_chance(self) -> bool:
        """False only if the same actions are known to give the same episode every time."""
        if not isinstance(self.domain, Domain) or self.spec.python_callback:
            return True
        if self.transitions:
            return False
        try:
            return uses_randomness(self.domain)
        # JAX cannot trace the domain. A user's own learner may not need to trace it.
        except TypeError:
            return True

    @functools.cached_property
    def optimal_return(self) -> float | None:
        """The greatest return of an episode. None unless the task is finite and deterministic."""
        return self.transitions.best_return(self.max_steps) if self.transitions else None

    @functools.cached_property
    def worst_return(self) -> float | None:
        """The least return of an episode. None unless the task is finite and deterministic."""
        return self.transitions.worst_return(self.max_steps) if self.transitions else None


_Value = TypeVar("_Value")


def once_per_task(function: Callable[[Task], _Value]) -> Callable[[Task], _Value]:
    """Caches a function of a task while the task lives. The result must not refer to the task."""
    results: weakref.WeakKeyDictionary[Task, _Value] = weakref.WeakKeyDictionary()

    @functools.wraps(function)
    def cached(task: Task) -> _Value:
        if task not in results:
            results[task] = function(task)
        return results[task]

    return cached
