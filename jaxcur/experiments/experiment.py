"""An experiment: source tasks, a final task, a learner and how to measure it."""

import collections
import dataclasses
import functools
import math
from collections.abc import Iterable, Mapping, Sequence
from typing import Annotated, Any

from pydantic import AfterValidator, Field

from jaxcur import limits
from jaxcur.curricula.space import Space
from jaxcur.curricula.stage import Curriculum
from jaxcur.domains.task import Task
from jaxcur.errors import InputError, clean_name, keyword, unknown, warn
from jaxcur.learners.kinds import DEFAULT_KIND, agent_settings, kind_of
from jaxcur.learners.plan import Evaluation, Plan
from jaxcur.learners.protocol import Learner, PlannedLearner
from jaxcur.learners.sarsa.transfer import TRANSFERS
from jaxcur.results.metrics import Goals
from jaxcur.results.outline import Outline
from jaxcur.validation import Count, Natural, Number, Schema, validated

Transfer = Annotated[str, AfterValidator(lambda text: keyword("transfer rule", text, TRANSFERS))]


class MetricSettings(Schema):
    jumpstart_episodes: Count = 10
    evaluate_every: Count = 10
    evaluation_episodes: Annotated[Count, Field(le=10_000)] = 1
    threshold: Number | None = None
    regret_target: Number | None = None
    regret_floor: Number | None = None


class ExperimentSettings(Schema):
    final: Annotated[str, AfterValidator(clean_name)]
    max_length: Natural | None = None
    trials: Count = 10
    seed: Natural = 0
    transfer: Transfer = "subset"
    agent: Any = Field(default_factory=dict)  # Its kind decides its keys.
    metrics: MetricSettings = MetricSettings()


@dataclasses.dataclass(frozen=True, eq=False, repr=False)
class Experiment:
    """Everything that determines the value of each curriculum.

    The fields are the keys of an experiment file; `agent` and `metrics` take dictionaries.
    `learner` replaces the built-in one, and then `agent` and `transfer` have no effect.
    """

    tasks: Sequence[Task]
    final: str
    _: dataclasses.KW_ONLY
    name: str = "experiment"
    max_length: int | None = None
    trials: int = 10
    seed: int = 0
    transfer: str = "subset"
    agent: Any = dataclasses.field(default_factory=dict)
    metrics: Any = dataclasses.field(default_factory=dict)
    learner: Learner | None = None

    def __post_init__(self) -> None:
        given = {key: getattr(self, key) for key in ExperimentSettings.model_fields}
        for key, value in [*validated(ExperimentSettings, given), ("tasks", tuple(self.tasks))]:
            object.__setattr__(self, key, value)
        object.__setattr__(self, "agent", agent_settings(self.agent))
        limits.enforce(len(self.tasks), limits.TASKS, "tasks", "use fewer")
        names = [task.name for task in self.tasks]
        for name, count in collections.Counter(names).items():
            if count > 1:
                raise InputError(f"duplicate task name {name!r}")
        if self.final not in names:
            raise unknown("final task", self.final, names)
        if self.longest > len(self.sources):
            raise InputError(
                f"max_length: {self.max_length} is above the number of source tasks, "
                f"{len(self.sources)}"
            )
        self.check_trials(self.trials)
        if self.learner is not None and not isinstance(self.learner, Learner):
            raise InputError("learner: wrap it in jaxcur.JaxLearner or jaxcur.PythonLearner")
        for task in self.tasks:
            if task.steps_to_goal == math.inf:
                raise InputError(f"task {task.name!r}: the goal cannot be reached from the start")
            if task.goal_out_of_reach:
                warn(
                    f"task {task.name!r}: the goal is {task.steps_to_goal} steps away, beyond "
                    f"max_steps = {task.max_steps}, so no agent can reach it"
                )
        self._check_regret_scale()

    def _check_regret_scale(self) -> None:
        floor, target = self.metrics.regret_floor, self.metrics.regret_target
        if floor is not None and target is None:
            target = self.by_name[self.final].optimal_return
        if floor is not None and target is not None and floor > target:
            raise InputError(f"metrics: regret_floor, {floor:g}, is above the target, {target:g}")
        by_default = floor is None and target is not None
        worst = self.by_name[self.final].worst_return if by_default else None
        if worst is not None and target < worst:
            warn(
                f"metrics: regret_target, {target:g}, is below the worst return, {worst:g}, so "
                "regret has no scale"
            )

    def __repr__(self) -> str:
        return f"<Experiment {self.name!r}: {len(self.sources)} sources, final {self.final!r}>"

    def check_trials(self, trials: int) -> None:
        limits.enforce(trials, limits.TRIALS, "trials", "use fewer")
        longest = max(self.tasks, key=lambda task: task.episodes)
        what = f"trials times episodes in task {longest.name!r}"
        limits.enforce(trials * longest.episodes, limits.TRIAL_EPISODES, what, "lower one of them")

    def replace(self, **changes: Any) -> "Experiment":
        """Returns a copy with other values for some fields. A dictionary replaces a whole table."""
        check_changes(changes, {"agent": self.agent, "metrics": self.metrics})
        return dataclasses.replace(self, **changes)

    def updated(self, **changes: Any) -> "Experiment":
        """Like `replace`, but `agent` and `metrics` keep the keys that are not given."""
        for table in ("agent", "metrics"):
            if isinstance(given := changes.get(table), Mapping):
                changes[table] = _omitted(getattr(self, table), given) | dict(given)
        return self.replace(**changes)

    @functools.cached_property
    def sources(self) -> tuple[str, ...]:
        """The names of all tasks but the final one."""
        return tuple(task.name for task in self.tasks if task.name != self.final)

    @property
    def longest(self) -> int:
        """`max_length`, or its default."""
        return len(self.sources) if self.max_length is None else self.max_length

    @functools.cached_property
    def by_name(self) -> dict[str, Task]:
        return {task.name: task for task in self.tasks}

    @functools.cached_property
    def active_learner(self) -> Learner:
        """`learner`, or its default."""
        if isinstance(self.learner, PlannedLearner):
            return self.learner.for_tasks(self.tasks)
        build = kind_of(self.agent).build
        return self.learner or build(self.tasks, self.agent, transfer=self.transfer)

    @property
    def evaluation(self) -> Evaluation:
        return Evaluation(self.metrics.evaluate_every, self.metrics.evaluation_episodes)

    def curriculum(self, names: Iterable[str]) -> Curriculum:
        """Checks a sequence of names."""
        return self.space.check(names)

    @functools.cached_property
    def space(self) -> Space:
        return Space.of(self.sources, self.longest, self.final)

    def task_of(self, stage: str) -> Task:
        return self.by_name[self.space.stage(stage).task]

    def plan(self, stage: str) -> Plan:
        """Returns what a run of this stage asks of the learner."""
        is_final = stage == self.final
        return Plan(
            episodes=self.task_of(stage).episodes,
            evaluation=self.evaluation if is_final else None,
            agents_go_on=not is_final,
        )

    @functools.cached_property
    def goals(self) -> Goals:
        given, task = self.metrics, self.by_name[self.final]
        target = task.optimal_return if given.regret_target is None else given.regret_target
        floor = task.worst_return if given.regret_floor is None else given.regret_floor
        if floor is not None and target is not None and floor > target:
            floor = None  # Regret would change its sign.
        threshold = target if given.threshold is None else given.threshold
        levels = (math.nan if level is None else level for level in (target, floor, threshold))
        return Goals(given.jumpstart_episodes, given.evaluate_every, *levels)

    @functools.cached_property
    def outline(self) -> Outline:
        return Outline(
            name=self.name,
            sources=self.sources,
            final=self.final,
            max_length=self.longest,
            trials=self.trials,
            seed=self.seed,
            transfer="custom" if self.learner else self.transfer,
            missing=self.goals.missing(),
        )


def check_changes(changes: Mapping[str, object], tables: Mapping[str, Schema]) -> None:
    """Refuses an unknown field, and warns of a setting in `tables` that the changes would reset."""
    fields = [field.name for field in dataclasses.fields(Experiment)]
    for key in changes.keys() - set(fields):
        raise unknown("setting", key, fields)
    for name, table in tables.items():
        if isinstance(given := changes.get(name), Mapping) and (lost := _omitted(table, given)):
            listed = ", ".join(f"{key} = {value!r}" for key, value in lost.items())
            warn(
                f"{name}: this replaces the whole table, and so drops {listed}; to change some "
                f"keys alone, use experiment.updated({name}=...)"
            )


def _omitted(table: Schema, given: Mapping[str, object]) -> dict[str, object]:
    """Returns the settings that are not at their defaults, and that `given` leaves out."""
    aliases = {name: field.alias or name for name, field in type(table).model_fields.items()}
    named = {aliases.get(key, key) for key in given}
    settings = table.model_dump(by_alias=True, exclude_defaults=True)
    kind = getattr(table, "kind", DEFAULT_KIND)
    if str(given.get("kind", kind)).lower() != kind.lower():
        return {}  # Another learner has other keys.
    settings |= {} if kind == DEFAULT_KIND else {"kind": kind}
    return {key: value for key, value in settings.items() if key not in named}
