"""A task: a domain with a name, a training length and a time limit."""

import dataclasses
import functools
import unicodedata
from collections.abc import Callable, Mapping
from types import ModuleType
from typing import Annotated, Any

import numpy as np
from pydantic import AfterValidator, Field

from jaxcur import limits
from jaxcur.domains.arrays import Array, Tree
from jaxcur.domains.protocol import Domain, Variable
from jaxcur.domains.tabulation import Transitions, tabulate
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


StepLimit = Annotated[Count, Field(le=limits.STEPS_PER_EPISODE)]


class VariableSettings(Schema):
    range: Annotated[list[Number], AfterValidator(_range)] | None = None
    # Narrower tiles than this are beyond float32.
    width: Annotated[Number, Field(ge=1e-4)] | None = None


class TaskSettings(Schema):
    name: Annotated[str, AfterValidator(_task_name)]
    episodes: Count
    max_steps: StepLimit = 50
    variables: Annotated[dict[str, VariableSettings], Field(min_length=1)] | None = None


@dataclasses.dataclass(frozen=True, eq=False)
class Task:
    """A source task, or the final task.

    Attributes:
      domain: A `Domain` for Sarsa(λ). For a learner of your own, whatever it understands.
      episodes: How long an agent trains here.
      max_steps: Where an episode is cut off.
      variables: If given, exactly the variables to use, each with an optional "range" and "width".
    """

    name: str
    domain: Any
    episodes: int
    max_steps: int = 50
    variables: Mapping[str, Any] | None = None

    def __post_init__(self) -> None:
        with located(f"task {self.name!r}"):
            given = {key: getattr(self, key) for key in TaskSettings.model_fields}
            for key, value in validated(TaskSettings, given):
                object.__setattr__(self, key, value)
            if isinstance(self.domain, Domain):
                self._check_variables()

    def __getstate__(self) -> dict[str, object]:
        """Leaves out the listing, which a worker rebuilds faster than it receives it."""
        return {field.name: getattr(self, field.name) for field in dataclasses.fields(self)}

    def lasting(self, episodes: int) -> "Task":
        """Returns the task with another length."""
        return self if episodes == self.episodes else dataclasses.replace(self, episodes=episodes)

    def _check_variables(self) -> None:
        offered = [variable.name for variable in self.domain.variables]
        if not offered or len(set(offered)) < len(offered):
            raise InputError("the domain needs one or more variables, with different names")
        for name in self.variables or ():
            if name not in offered:
                raise unknown("variable", name, offered)

    @functools.cached_property
    def listing(self) -> Transitions | None:
        """The reachable states, if they can be listed. A noisy task's are those of its twin."""
        return tabulate(self._twin) if isinstance(self.domain, Domain) else None

    @functools.cached_property
    def _twin(self) -> Domain:
        return self.domain.without_noise() if hasattr(self.domain, "without_noise") else self.domain

    @property
    def transitions(self) -> Transitions | None:
        """The listing, as the task's own dynamics, if it is finite and deterministic."""
        return self.listing if self._twin is self.domain else None

    @functools.cached_property
    def optimal_return(self) -> float | None:
        return self._extreme_return(np.max)

    @functools.cached_property
    def worst_return(self) -> float | None:
        return self._extreme_return(np.min)

    def _extreme_return(self, pick: Callable[..., np.ndarray]) -> float | None:
        return self.transitions.extreme_return(self.max_steps, pick) if self.transitions else None

    @functools.cached_property
    def inputs(self) -> dict[int, Variable]:
        """The variables in use with their final ranges and widths, by place in the observation."""
        inputs = {}
        for column, variable in enumerate(self.domain.variables):
            if self.variables is not None and variable.name not in self.variables:
                continue
            chosen = (self.variables or {}).get(variable.name, VariableSettings())
            low, high = chosen.range or self._default_range(column, variable)
            with located(f"task {self.name!r}: variable {variable.name!r}"):
                if not np.isfinite([low, high]).all():
                    raise InputError("it has no bounds; give it a range under `variables`")
                settings = {"range": [low, high], "width": chosen.width or variable.width}
                validated(VariableSettings, settings)
            inputs[column] = Variable(variable.name, low, high, chosen.width or variable.width)
        return inputs

    def _default_range(self, column: int, variable: Variable) -> tuple[float, float]:
        if not variable.fit:
            return variable.low, variable.high
        values = self.listing.observations[:, column] if self.listing else np.array([])
        present = values[~np.isnan(values)].tolist() or [variable.low, variable.high]
        low, high = min(present), max(present)
        return low, high + (low == high)

    def normalize(self, observations: np.ndarray) -> np.ndarray:
        """Maps raw observations [..., variables] to the normalized `inputs`."""
        low, high = np.array([[v.low, v.high] for v in self.inputs.values()], float).T
        return normalize(observations[..., list(self.inputs)], low, high)

    @functools.cached_property
    def steps_to_goal(self) -> float | None:
        """The fewest steps, or infinity. None without a goal or a list of the states."""
        if not (hasattr(self.domain, "at_goal") and self.listing):
            return None
        return self.listing.distance(self.domain.at_goal(self.listing.states))

    @property
    def goal_out_of_reach(self) -> bool:
        return (self.steps_to_goal or 0) > self.max_steps


def normalize(values: Array, low: Array, high: Array, xp: ModuleType = np) -> Tree:
    """Maps a range to [0, 0.99], and what is absent or outside it to 1."""
    inside = (values >= xp.minimum(low, high)) & (values <= xp.maximum(low, high))
    return xp.where(inside, 0.99 * (values - low) / (high - low), 1.0)
