"""The keys of an experiment file, apart from its tasks and its agent.

The defaults of a final task's threshold and scale of regret are filled in here too.
"""

import math
from collections.abc import Callable, Mapping
from typing import Annotated, Any

from pydantic import AfterValidator, BeforeValidator, Field

from jaxcur import limits
from jaxcur.envs.capabilities import Levelled
from jaxcur.envs.return_bounds import best_possible, goal_out_of_reach, return_bounds
from jaxcur.envs.task import Task
from jaxcur.errors import clean_name, keyword
from jaxcur.learners.kinds import DEFAULT_KIND, agent_settings
from jaxcur.learners.sarsa.transfer import TRANSFERS
from jaxcur.tasks.target import Goals, reaches
from jaxcur.validation import Count, Natural, Number, Schema, validated

Transfer = Annotated[str, AfterValidator(lambda text: keyword("transfer rule", text, TRANSFERS))]
_Names = Annotated[
    tuple[Annotated[str, AfterValidator(clean_name)], ...],
    BeforeValidator(lambda names: [names] if isinstance(names, str) else names),
]
_Share = Annotated[Number, Field(gt=0, le=limits.DURATION)]
_Steps = Annotated[Count, Field(le=limits.TASK_STEPS)]

_SLACK = 0.05


class MetricSettings(Schema):
    """The keys of `[metrics]`."""

    jumpstart_episodes: Count = 10
    evaluate_every: Count = 10
    evaluate_steps: _Steps | None = None
    # Unless the user sets this, the number depends on the task. The 1 keeps stored keys valid.
    evaluation_episodes: Annotated[Count, Field(le=10_000)] = 1
    threshold: Number | None = None
    regret_target: Number | None = None
    regret_floor: Number | None = None
    # A teacher's score for an episode: "terminated", a function, or "package.module:name" of one.
    success: str | Callable[..., float] | None = None


class SpaceSettings(Schema):
    """The keys of `[space]`."""

    durations: Annotated[
        tuple[_Share, ...], Field(min_length=1), AfterValidator(lambda x: tuple(sorted(set(x))))
    ] = (1,)
    repeats: bool = False
    mix: Count = 1


class ExperimentSettings(Schema):
    """The top-level keys that an experiment file and `Experiment` have in common."""

    final: Annotated[_Names, Field(min_length=1)]
    test: _Names = ()
    max_length: Annotated[Natural, Field(le=limits.TASKS)] | None = None
    total_steps: _Steps | None = None
    trials: Count = 10
    seed: Natural = 0
    transfer: Transfer = "subset"
    agent: Any = Field(default_factory=dict)  # Its kind decides its keys.
    metrics: MetricSettings = MetricSettings()
    space: SpaceSettings = SpaceSettings()

    @property
    def final_as_given(self) -> str | tuple[str, ...]:
        """The final task's name, or a tuple if there are several."""
        return self.final if len(self.final) > 1 else self.final[0]


TABLES = ("agent", "metrics", "space")


def parsed_settings(values: Mapping[str, object]) -> ExperimentSettings:
    """Checks an experiment's settings, and turns each table into an object with attributes."""
    settings = validated(ExperimentSettings, values)
    return settings.model_copy(update={"agent": agent_settings(settings.agent)})


def merged(table: Schema, changes: Mapping[str, object]) -> dict[str, object]:
    """Returns the settings that were chosen for a table, with the `changes` applied."""
    return omitted(table, changes) | dict(changes)


def omitted(table: Schema, changes: Mapping[str, object]) -> dict[str, object]:
    """Returns the settings that were chosen for a table, and that `changes` leaves out."""
    kind = getattr(table, "kind", DEFAULT_KIND)
    if str(changes.get("kind", kind)).lower() != kind.lower():
        return {}  # Another learner has other keys.
    aliases = {name: field.alias or name for name, field in type(table).model_fields.items()}
    named = {aliases.get(key, key) for key in changes}
    if kind == DEFAULT_KIND:
        named.add("kind")
    chosen = table.model_dump(by_alias=True, exclude_unset=True) | {"kind": kind}
    return {key: value for key, value in chosen.items() if key not in named}


def goals_for(task: Task, metrics: MetricSettings, total_steps: int | None) -> Goals:
    """Returns a final task's threshold and scale of regret, with the defaults filled in."""
    in_steps = bool(task.steps or total_steps)
    floor, target = return_scale(task, metrics)
    threshold = (
        _first(default_threshold(task), target) if metrics.threshold is None else metrics.threshold
    )
    if floor > target:
        floor = math.nan  # Regret would change its sign.
    elif in_steps and math.isnan(target - floor):
        target = _first(target, 0)  # Any scale ranks curricula alike.
        floor = target - 1
    if in_steps:
        return Goals(1, 1, target, floor, threshold)
    return Goals(metrics.jumpstart_episodes, metrics.evaluate_every, target, floor, threshold)


def default_threshold(task: Task) -> float:
    """Returns the task's own threshold, or NaN. If no policy reaches that, returns a lower one."""
    if task.steps and task.until is not None:
        return task.until
    solved_at = _first(task.spec.solved_at)
    best = None if math.isnan(solved_at) or goal_out_of_reach(task) else best_possible(task)
    if best is None or reaches(best, solved_at):
        return solved_at
    if isinstance(task.domain, Levelled):
        near = task.domain.threshold_for(best)
    else:
        near = float(f"{best - _SLACK * abs(best):.3g}")
    # Where no reward is within reach, doing nothing must not count as solving it.
    return solved_at if near <= return_scale(task, MetricSettings())[0] else near


def return_scale(task: Task, metrics: MetricSettings) -> tuple[float, float]:
    """Returns the floor and the target of regret, or NaN."""
    worst, best = task.spec.return_range
    floor = _first(metrics.regret_floor, worst)
    target = _first(metrics.regret_target, best)
    return (
        _first(task.worst_return) if math.isnan(floor) else floor,
        _first(task.optimal_return) if math.isnan(target) else target,
    )


def possible_returns(task: Task, metrics: MetricSettings) -> tuple[float, float]:
    """Returns the least and the greatest return, which no confidence interval may leave.

    If the task has no such bounds, the user's `regret_floor` and `regret_target` stand in.
    """
    low, high = return_bounds(task)
    floor, target = metrics.regret_floor, metrics.regret_target
    if math.isinf(high - low) and floor is not None and target is not None:
        return floor, target
    return low, high


def _first(*values: float | None) -> float:
    """Returns the first value that is neither None nor NaN, or else NaN."""
    return next(
        (value for value in values if value is not None and not math.isnan(value)), math.nan
    )
