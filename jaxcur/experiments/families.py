"""Turns a final task's `easier` table into tasks."""

import functools
import itertools
import math
import warnings
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from jaxcur.arguments import named_parameters
from jaxcur.envs.effects import behave_alike
from jaxcur.envs.protocol import Domain
from jaxcur.envs.task import Task
from jaxcur.envs.traits import BuiltInDomain, Traits
from jaxcur.envs.variants import variant
from jaxcur.errors import InputError, NoSuchLevel, ResultWarning, located, warn
from jaxcur.experiments.axes import TaskAxis, read_axes
from jaxcur.experiments.goals import goals_for
from jaxcur.experiments.settings import MetricSettings
from jaxcur.learners.interface import BaseLearner
from jaxcur.progress import counted
from jaxcur.tasks.family import Family, label
from jaxcur.teachers.kinds import MakeMethod
from jaxcur.teachers.sampler import SamplerSettings

_LONGEST_NAME = 80
STAGES_IN_A_RUN = 5  # In a search, a variant is trained for this part of the final task's length.
TEACHER_STEPS, TEACHER_EPISODES = 8192, 8
MAX_LENGTH = 2  # A search's default.


class TaskFamily(NamedTuple):
    family: Family
    tasks: tuple[Task, ...]  # In the order of the family's grid, less any left out.

    @property
    def target(self) -> Task:
        """The task that is evaluated."""
        (place,) = self.family.target.places.tolist()
        return self.tasks[self.places.index(tuple(place))]

    @property
    def places(self) -> tuple[tuple[int, ...], ...]:
        return tuple(map(tuple, self.family.grid[self.family.exists].tolist()))

    def drawn(self) -> "TaskFamily":
        """Draws all levels, and leaves out the variants whose generator fails on a later seed."""
        kept, failed = list[Task](), []
        if all(task.traits.level_seeds for task in self.tasks):
            from jaxcur.envs.minigrid.pools import draw_ahead

            draw_ahead(task.domain.pool() for task in self.tasks)
        for task in counted(self.tasks, "Drawing levels"):
            try:
                _ = task.compiled_form() if task.traits.level_seeds else None
            except NoSuchLevel:
                if not task.place:
                    raise
                failed.append(task.place)
            else:
                kept.append(task)
        left_out = [*self.family.left_out, *failed]
        return TaskFamily(Family(self.family.axes, left_out=left_out), tuple(kept))

    def sampler_settings(
        self,
        method: str | MakeMethod,
        learner: BaseLearner,
        metrics: MetricSettings,
        steps: int = TEACHER_STEPS,
        episodes: int = TEACHER_EPISODES,
    ) -> SamplerSettings:
        """The teacher learns after so many `steps`, or sooner where `episodes` come one by one."""
        if not learner.is_vectorized:
            steps = min(steps, episodes * max(task.max_steps for task in self.tasks))
        # Training episodes then have another reward than the one that a threshold is for.
        is_unrelated = self.target.traits.own_reward
        own = [None if is_unrelated else task.traits.solved_at for task in self.tasks]
        return SamplerSettings(
            family=self.family,
            places=self.places,
            method=method,
            every=learner.rollout_steps * max(1, round(steps / learner.rollout_steps)),
            success=metrics.success,
            threshold=math.nan if is_unrelated else goals_for(self.target, metrics, None).threshold,
            own_thresholds=tuple(math.nan if each is None else each for each in own),
        )

    @property
    def note(self) -> str:
        """Says which variants are left out."""
        names = list(map(self.family.describe, self.family.left_out))
        shown = "; ".join(names[:4]) + "; …" * bool(names[4:])
        return f"{len(names)} variants have no levels, and are left out: {shown}." if names else ""


def in_order(tasks: Sequence[Task]) -> TaskFamily:
    """Several tasks are a family too, with one axis."""
    return TaskFamily(Family({"task": [task.name for task in tasks]}), tuple(tasks))


@functools.lru_cache(maxsize=2)  # A changed copy of an experiment keeps the levels that are drawn.
def expanded(final: Task) -> TaskFamily:
    with located(f"task {final.name!r}: easier"):
        axes = read_axes(final)
        whole = Family({axis.name: axis.values for axis in axes})
        made, failures = dict[tuple[int, ...], Task](), {}
        with warnings.catch_warnings(action="ignore", category=ResultWarning):
            limit = _chosen_limit(final)
            easier = whole.grid[~whole.target.holds(whole.grid)].tolist()
            for place in map(tuple, counted(easier, "Making the variants")):
                changes = {
                    k: v for a, i in zip(axes, place, strict=True) for k, v in a.changes[i].items()
                }
                try:
                    made[place] = _member(final, whole, place, {"max_steps": limit} | changes)
                except NoSuchLevel as error:
                    failures[place] = error
        for index, axis in enumerate(axes):
            _check_axis(final, whole, index, axis, made, failures)
    return TaskFamily(Family(whole.axes, left_out=failures), (*made.values(), final))


def _chosen_limit(final: Task) -> int | None:
    """A limit that the user has set holds for all variants. Otherwise each has its own."""
    is_built_in = isinstance(final.domain, BuiltInDomain)
    traits = Traits.of(variant(final.domain, None, {})) if is_built_in else final.traits
    return None if final.max_steps == traits.default_max_steps else final.max_steps


def _member(final: Task, family: Family, place: tuple[int, ...], changes: dict[str, Any]) -> Task:
    name, limit = family.describe(place), changes.pop("max_steps")
    if final.make and "max_steps" in named_parameters(final.make):
        changes["max_steps"] = limit or final.max_steps
    labels = (list(map(label, family.values(axis))) for axis in family.axes)
    if len(name) > _LONGEST_NAME or any(len(set(each)) < len(each) for each in labels):
        name = f"variant {'.'.join(map(str, place))}"
    try:
        domain = _made(final, family, changes)
    except NoSuchLevel:
        raise
    except Exception as error:  # The domain may be the user's code.
        raise InputError(
            f"{name}: {error if isinstance(error, InputError) else repr(error)}"
        ) from None
    length: dict[str, Any] = {final.unit: math.ceil(final.length / STAGES_IN_A_RUN)}
    variables = final.variables or _ranges_of_the_final(final, domain)
    task = Task(name, domain, max_steps=limit, variables=variables, place=place, **length)
    if isinstance(domain, Domain) and (difference := _difference_in_spaces(task, final)):
        raise InputError(f"{name} changes the {difference}, and one agent needs the same in all")
    return task


def _made(final: Task, family: Family, changes: Mapping[str, Any]) -> Any:
    """A user's `make` gets a value for every axis, since it may have no defaults."""
    if not final.make:
        return variant(final.domain, None, changes) if changes else final.domain
    own: dict[str, Any] = {}
    for name, value in family.final.items():
        own |= value if isinstance(value, Mapping) else {name: value}
    known = {key: value for key, value in own.items() if value is not None and key != "max_steps"}
    return variant(final.domain, final.make, known | dict(changes))


def _ranges_of_the_final(final: Task, domain: Any) -> dict[str, Any] | None:
    """Where a variant declares other bounds, the final task's scale its variables too."""
    if not isinstance(domain, Domain) or final.traits.is_map or final.traits.minigrid_cells:
        return None
    ours, theirs = list(domain.variables), list(final.domain.variables)
    if ours == theirs or [v.name for v in ours] != [v.name for v in theirs]:
        return None
    bounded = (v for v in theirs if np.isfinite([v.low, v.high]).all() and v.low != v.high)
    return {v.name: {} for v in theirs} | {v.name: {"range": [v.low, v.high]} for v in bounded}


def _difference_in_spaces(task: Task, final: Task) -> str:
    def observations(each: Task) -> list[tuple[str, int]]:
        return [(variable.name, variable.categories) for variable in each.domain.variables]

    def actions(each: Task) -> tuple[object, ...]:
        return len(each.domain.actions), not each.traits.action_bounds, each.traits.action_choices

    if actions(task) != actions(final):
        return "action space"
    return (
        ""
        if final.traits.is_map or observations(task) == observations(final)
        else "observation space"
    )


def _check_axis(
    final: Task,
    family: Family,
    index: int,
    axis: TaskAxis,
    made: Mapping[tuple[int, ...], Task],
    failures: Mapping[tuple[int, ...], NoSuchLevel],
) -> None:
    top = tuple(family.top.tolist())
    if not any(place[index] < top[index] for place in made):
        first = next(error for place, error in failures.items() if place[index] < top[index])
        raise InputError(f"{axis.name}: {first}")
    # An axis may matter only in the easier variants, so both ends of the others are tried.
    tasks, pairs = {**made, top: final}, []
    for others, position in itertools.product([top, min(made)], range(top[index])):
        easier, own = ((*others[:index], at, *others[index + 1 :]) for at in (position, top[index]))
        pairs += [(tasks[easier], tasks[own])] if {easier, own} <= tasks.keys() else []
    if pairs and all(behave_alike(*pair) for pair in pairs):
        warn(
            f"task {final.name!r}: easier: {axis.name} has no effect on the environment; remove it"
        )
