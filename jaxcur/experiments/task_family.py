"""A family together with the tasks that a learner trains on.

A final task's axes become variants that are listed, and numbers that each episode receives.
"""

import functools
import itertools
import math
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from jaxcur import limits
from jaxcur.envs.capabilities import Levelled, PythonEnvironment
from jaxcur.envs.domain_keys import behave_alike, takes_parameter, why_alike
from jaxcur.envs.task import Task
from jaxcur.errors import InputError, NoSuchLevel, located, warn
from jaxcur.experiments.settings import MetricSettings, goals_for
from jaxcur.experiments.variants import Place, TaskAxis, Variants, read_axes
from jaxcur.learners.interface import BaseLearner
from jaxcur.progress_bars import counted
from jaxcur.tasks.axes import RANGE_POINTS, Choice, Discrete, Items, Range, Scatter, Spread
from jaxcur.tasks.buffer import Listing, Parameter
from jaxcur.tasks.family import Family
from jaxcur.tasks.nesting import Nesting
from jaxcur.tasks.values import label
from jaxcur.teachers.method import MakeMethod
from jaxcur.teachers.sampler import SamplerSettings

TEACHER_STEPS, TEACHER_EPISODES = 8192, 8
MAX_LENGTH = 2  # A search's default.

_LONGEST_NAME = 80


class TaskFamily(NamedTuple):
    """The variants of a final task, as a teacher sees them and as a learner trains on them."""

    listing: Listing
    tasks: tuple[Task, ...]  # The listed variants, in the order of the family's grid.
    final: Task  # With its own values. A target of many tasks need not hold it.

    @property
    def family(self) -> Family:
        """The axes and the target, which are all that a teacher sees."""
        return self.listing.family

    @property
    def is_listed(self) -> bool:
        """Whether the listed tasks are the whole family, as a search needs."""
        return self.family.target.is_one_task and not self.listing.parameters

    def without(self, left_out: Sequence[Sequence[int]]) -> "TaskFamily":
        """Returns the family without the variants at these places."""
        gone = set(map(tuple, left_out))
        kept = [row for row, place in enumerate(self.listing.places) if place not in gone]
        places = tuple(self.listing.places[row] for row in kept)
        listing = self.listing._replace(family=self.family.without(gone), places=places)
        return TaskFamily(listing, tuple(self.tasks[row] for row in kept), self.final)

    def drawn(self) -> "TaskFamily":
        """Draws all levels, and leaves out the variants whose generator fails on a later seed."""
        failed = []
        domains = [task.domain for task in self.tasks]
        if all(isinstance(domain, Levelled) for domain in domains):
            domains[0].draw_ahead(domains)
        for task in counted(self.tasks, "Drawing levels"):
            try:
                if isinstance(task.domain, Levelled):
                    task.compiled_form()
            except NoSuchLevel:
                if not task.place:
                    raise
                failed.append(task.place)
        return self.without([*self.family.left_out, *failed]) if failed else self

    def sampler_settings(
        self,
        method: str | MakeMethod,
        learner: BaseLearner,
        metrics: MetricSettings,
        steps: int = TEACHER_STEPS,
        episodes: int = TEACHER_EPISODES,
    ) -> SamplerSettings:
        """Returns the settings with which a teacher samples this family for a learner.

        The teacher learns after every `steps` steps. If the learner plays one episode at a time,
        the teacher learns after the steps of `episodes` episodes, where those are fewer.
        """
        if not learner.is_vectorized:
            steps = min(steps, episodes * max(task.max_steps for task in self.tasks))
        # Training episodes then have another reward than the one that a threshold is for.
        final = self.final.domain
        is_unrelated = isinstance(final, PythonEnvironment) and final.scores_other_reward
        thresholds = [None if is_unrelated else task.spec.solved_at for task in self.tasks]
        return SamplerSettings(
            listing=self.listing,
            method=method,
            every=learner.rollout_steps * max(1, round(steps / learner.rollout_steps)),
            success=metrics.success,
            threshold=math.nan if is_unrelated else goals_for(self.final, metrics, None).threshold,
            own_thresholds=tuple(math.nan if value is None else value for value in thresholds),
        )

    @property
    def note(self) -> str:
        """Says which variants are left out."""
        names = list(map(self.family.describe, self.family.left_out))
        if not names:
            return ""
        shown = "; ".join(names[:4])
        if len(names) > 4:
            shown += "; …"
        return f"{len(names)} variants have no levels, and are left out: {shown}."


def in_order(tasks: Sequence[Task]) -> TaskFamily:
    """Returns a family with one axis, along which the tasks lie in the given order."""
    family = Family({"task": [task.name for task in tasks]})
    return TaskFamily(
        Listing(family, tuple((n,) for n in range(len(tasks)))), tuple(tasks), tasks[-1]
    )


@functools.lru_cache(maxsize=2)  # A changed copy of an experiment keeps the levels that are drawn.
def expanded(final: Task, *, takes_numbers: bool = False) -> TaskFamily:
    """Makes the family of a final task that has `easier` or `vary`.

    Args:
      final: The final task.
      takes_numbers: Whether the learner can pass an axis's value to each `reset`. Where the domain
        can receive it, such an axis needs no listed variants.

    Raises:
      InputError: If an axis is wrong or can have no effect, or there are too many variants.
    """
    with located(f"task {final.name!r}"):
        axes = read_axes(final)
        variants = Variants(final, axes)
        axes, passed = _arranged(variants, axes, takes_numbers)
        family = Family({task_axis.key: task_axis.axis for task_axis in axes})
        by_key = {task_axis.key: task_axis for task_axis in axes}
        # An axis that a choice brings has no own value to leave unchanged.
        columns = [
            TaskAxis(key, axis, math.nan) if parent else by_key[key]
            for key, axis, parent in zip(
                family.keys, family.axes.values(), family.parents, strict=True
            )
        ]
        is_passed = [task_axis.key in passed for task_axis in columns]
        with located("vary" if final.vary else "easier"):
            changes = dict(_listed_changes(family, columns, is_passed))
            made, failures = _listed_tasks(variants, family, changes, is_passed)
            for failure in failures.values() if passed else ():
                raise failure
        for index, task_axis in enumerate(columns):
            with located(task_axis.table):
                if is_passed[index]:
                    pairs = _pairs_of_ends(
                        variants, task_axis, passed[task_axis.key], list(changes.values())
                    )
                else:
                    pairs = _pairs_along(index, task_axis, made, failures)
                _check_effect(final, task_axis, pairs)
    parameters = (
        Parameter(index, _factor(task_axis), task_axis.offset, task_axis.draws_key)
        for index, task_axis in enumerate(columns)
        if is_passed[index]
    )
    listing = Listing(family.without(failures), tuple(made), tuple(parameters))
    return TaskFamily(listing, tuple(made.values()), final)


def _check_effect(final: Task, task_axis: TaskAxis, pairs: Iterator[tuple[Task, Task]]) -> None:
    """Refuses an axis that is known to have no effect, and warns of one that seems to have none."""
    reasons = []
    for pair in pairs:
        reasons.append(why_alike(*pair))
        if not (reasons[-1] or behave_alike(*pair)):
            return
    if reasons and all(reasons):
        raise InputError(f"{task_axis.key} can have no effect: {reasons[0]}")
    if reasons:
        warn(
            f"task {final.name!r}: {task_axis.table}: {task_axis.key} has no effect on the "
            "environment; remove it"
        )


def _factor(task_axis: TaskAxis) -> Any:
    """Returns the axis's factor. A real key gets 1.0, so that compiled code receives floats."""
    is_real = isinstance(task_axis.own, float) and not math.isnan(task_axis.own)
    return 1.0 if task_axis.factor is None and is_real else task_axis.factor


def _arranged(
    variants: Variants, axes: Sequence[TaskAxis], takes_numbers: bool
) -> tuple[list[TaskAxis], dict[str, list[Task]]]:
    """Returns the axes as they are trained on, and for each parameter the variants at its ends."""
    passed: dict[str, list[Task]] = {}

    def try_to_pass(task_axis: TaskAxis) -> None:
        with located(task_axis.table):
            if takes_numbers and (ends := _ends_as_parameter(variants, task_axis)):
                passed[task_axis.key] = ends

    def listed_size(some: Sequence[TaskAxis]) -> int:
        return math.prod(len(task_axis.axis) for task_axis in some if task_axis.key not in passed)

    for task_axis in axes:
        if not (isinstance(task_axis.axis, Discrete) or task_axis.is_whole):
            try_to_pass(task_axis)
        if isinstance(task_axis.axis, Spread | Scatter | Items) and task_axis.key not in passed:
            raise InputError(
                f"vary: {task_axis.key} cannot be a number that each episode receives, so it "
                "cannot be drawn from an interval. That happens when a key sets a shape, a time "
                "limit or the actions' bounds, or when other values are made from it; list some "
                "values instead"
            )
    ranges = [x for x in axes if isinstance(x.axis, Range) and x.key not in passed]
    arranged = {task_axis.key: task_axis for task_axis in axes if task_axis not in ranges}
    # The ranges share what the lists leave of the limit on tasks.
    for index, task_axis in enumerate(ranges):
        room = limits.TASKS / listed_size(list(arranged.values()))
        points = int(np.clip(room ** (1 / (len(ranges) - index)), 2, RANGE_POINTS))
        arranged[task_axis.key] = task_axis.on_points(points)
    axes = [arranged[task_axis.key] for task_axis in axes]
    for task_axis in axes if listed_size(axes) > limits.TASKS else ():
        if isinstance(task_axis.axis, Discrete):
            try_to_pass(task_axis)
    return list(axes), passed


def _ends_as_parameter(variants: Variants, task_axis: TaskAxis) -> list[Task]:
    """Returns the variants at an axis's two ends, or none if the axis cannot be a parameter."""
    axis, final = task_axis.axis, variants.final
    values = axis.values if isinstance(axis, Discrete) else axis.at(np.array([0.0, len(axis) - 1]))
    is_numeric = all(isinstance(value, int | float) for value in values)
    if (
        task_axis.key == "max_steps"
        or not is_numeric
        or (isinstance(axis, Choice) and axis.branches)
    ):
        return []
    values = [min(values), max(values)]
    try:
        ends = [variants.at(task_axis, value) for value in values]
    except NoSuchLevel:
        return []
    if len({repr((task.spec.action_bounds, task.max_steps)) for task in (final, *ends)}) > 1:
        return []
    if any(map(_has_own_process, ends)) and not _has_own_process(final):
        return []  # An episode's numbers would reach the other episodes in its process.
    pairs = zip(values, ends, strict=True)
    key = task_axis.changed_key
    changed = [(task_axis.changes(x)[key], task.domain) for x, task in pairs if task is not final]
    return ends if takes_parameter(final.domain, key, changed) else []


def _has_own_process(task: Task) -> bool:
    return task.spec.python_callback and task.domain.recipe.own_process


def _listed_changes(
    family: Family, columns: Sequence[TaskAxis], is_passed: Sequence[bool]
) -> Iterator[tuple[Place, dict[str, Any]]]:
    for column, parent in zip(columns, family.parents, strict=True):
        if parent and not isinstance(column.axis, Discrete):
            raise InputError(
                f"{column.key}: in an experiment, an axis that belongs to one value of a choice "
                "has to be a list; list some of its values"
            )
    shape = np.where(is_passed, 1, family.shape).tolist()
    advice = "use fewer values, or jaxcur.Teacher"
    nesting = Nesting(shape, family.parents)
    limits.enforce(nesting.count, limits.TASKS, "tasks in a family", advice)
    places = nesting.places()
    for place, task, present in zip(
        places, family.tasks(places), family.present(places), strict=True
    ):
        listed = itertools.compress(columns, present & np.logical_not(is_passed))
        changes = {k: v for x in listed for k, v in x.changes(task[x.key]).items()}
        yield tuple(place.tolist()), changes


def _listed_tasks(
    variants: Variants,
    family: Family,
    changes: Mapping[Place, Mapping[str, Any]],
    is_passed: Sequence[bool],
) -> tuple[dict[Place, Task], dict[Place, NoSuchLevel]]:
    made = {}
    failures = {}
    passed = set(itertools.compress(family.axes, is_passed))
    labels = (list(map(label, family.values(axis))) for axis in family.axes.keys() - passed)
    is_clear = all(len(set(names)) == len(names) for names in labels)
    for place in counted(list(changes), "Making the variants"):
        (values,) = family.tasks(np.array([place]))
        name = " ".join(
            f"{label(key)}={label(x)}" for key, x in values.items() if key not in passed
        )
        if len(name) > _LONGEST_NAME or not is_clear:
            name = f"variant {'.'.join(map(str, place))}"
        try:
            made[place] = variants.made(name, changes[place], place)
        except NoSuchLevel as error:
            failures[place] = error
    return made, failures


def _pairs_along(
    index: int,
    task_axis: TaskAxis,
    made: Mapping[Place, Task],
    failures: Mapping[Place, NoSuchLevel],
) -> Iterator[tuple[Task, Task]]:
    """Yields pairs of tasks that differ in one axis, at both ends of the other axes."""
    top = len(task_axis.axis) - 1
    if top and not any(place[index] < top for place in made):
        first = next(error for place, error in failures.items() if place[index] < top)
        raise InputError(f"{task_axis.key}: {first}")
    for others, position in itertools.product([max(made), min(made)], range(top)):
        easier, hardest = ((*others[:index], at, *others[index + 1 :]) for at in (position, top))
        if {easier, hardest} <= made.keys():
            yield made[easier], made[hardest]


def _pairs_of_ends(
    variants: Variants,
    task_axis: TaskAxis,
    ends: Sequence[Task],
    listed: Sequence[Mapping[str, Any]],
) -> Iterator[tuple[Task, Task]]:
    """Yields pairs of tasks at the two ends of an axis whose values go to `reset`."""
    if isinstance(task_axis.axis, Items):  # Two of them may well be alike.
        return
    yield ends[0], ends[1]
    low, high = task_axis.axis.at(np.array([0.0, len(task_axis.axis) - 1]))
    for others in filter(None, (listed[0], listed[-1])):
        yield variants.at(task_axis, low, others), variants.at(task_axis, high, others)
