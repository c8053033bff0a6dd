"""An experiment: source tasks, a final task, a learner and how to measure it."""

import collections
import dataclasses
import functools
import importlib
from collections.abc import Mapping, Sequence
from typing import Any, ClassVar, Self

from jaxcur import limits, memory
from jaxcur.envs.task import Task
from jaxcur.errors import InputError, located, unknown, warn
from jaxcur.experiments.checks import check_agent, check_final, check_task
from jaxcur.experiments.family_builder import expanded
from jaxcur.experiments.goals import goals_for, possible_returns, return_scale
from jaxcur.experiments.settings import TABLES, ExperimentSettings, merged, omitted
from jaxcur.experiments.task_family import MAX_LENGTH, TaskFamily, in_order
from jaxcur.experiments.variants import apart_from
from jaxcur.learners.interface import BaseLearner
from jaxcur.learners.kinds import DEFAULT_KIND, KINDS, agent_settings, build_learner
from jaxcur.learners.protocol import Learner
from jaxcur.tasks.target import Goals
from jaxcur.teachers.scores import score_function
from jaxcur.validation import Schema, validated


@dataclasses.dataclass(frozen=True, eq=False, repr=False)
class Experiment:
    """Everything that determines the value of each curriculum.

    The fields are the keys of an experiment file; `agent`, `metrics` and `space` take dictionaries.
    `learner` replaces the built-in one, and then `agent` and `transfer` have no effect.
    """

    tasks: Sequence[Task]
    final: Any  # A name, or a sequence of several.
    _: dataclasses.KW_ONLY
    name: str = "experiment"
    max_length: int | None = None
    trials: int = 10
    seed: int = 0
    transfer: str = "subset"
    agent: Any = dataclasses.field(default_factory=dict)
    metrics: Any = dataclasses.field(default_factory=dict)
    learner: Learner | BaseLearner | None = None
    test: Sequence[str] = ()
    total_steps: int | None = None
    space: Any = dataclasses.field(default_factory=dict)

    origin: ClassVar[Any] = None  # Of its tasks, if `load_experiment` has made them.

    def __post_init__(self) -> None:
        given = {key: getattr(self, key) for key in ExperimentSettings.model_fields}
        settings = validated(ExperimentSettings, given)
        final = settings.final if len(settings.final) > 1 else settings.final[0]
        checked = {"tasks": tuple(self.tasks), "final": final, "agent": agent_settings(self.agent)}
        for key, value in (dict(settings) | checked).items():
            object.__setattr__(self, key, value)
        self._add_variants()
        self._check_names()
        self.check_trials(self.trials)
        if self.learner is not None and not isinstance(self.learner, Learner):
            raise InputError("learner: wrap it in jaxcur.JaxLearner or jaxcur.PythonLearner")
        levels = sum({id(task.domain): task.traits.memory_bytes for task in self.tasks}.values())
        memory.how_many_fit({"lower `levels`, or the tasks' size": levels}, "drawing the levels")
        for task in (task for task in self.tasks if not task.place):
            check_task(task)
            if task.name in self.finals:
                check_final(task, self.metrics)
        self._check_metrics()
        if not self.learner:
            check_agent(self.agent, self.transfer, self.tasks)

    def _add_variants(self) -> None:
        """A final task's easier variants become the source tasks."""
        for task in self.tasks:
            is_final = task.name in self.finals or task.has_axes
            if not (task.length or (is_final and self.total_steps)):
                remedy = "'steps', or set total_steps" if is_final else "'steps'"
                raise InputError(
                    f"task {task.name!r}: the key 'episodes' is missing; or give {remedy}"
                )
        given = [
            task if task.length else task.in_steps(self.total_steps or 0) for task in self.tasks
        ]
        heads = [task for task in given if task.has_axes and task.name in self.finals]
        if not heads:
            for task in given:
                if task.has_axes and not any(each.place for each in given):
                    raise InputError(
                        f"task {task.name!r}: only the final task can have "
                        f"`{'easier' if task.easier else 'vary'}`, and final is {self.final!r}"
                    )
            for final in [task for task in given if task.name in self.finals]:
                given = [task if task.place else apart_from(task, final) for task in given]
            return vars(self).update(tasks=tuple(given))
        others = [task for task in given if not task.place and task is not heads[0]]
        if self.finals[1:] or any(task.name not in self.test for task in others):
            raise InputError(
                f"task {heads[0].name!r}: its easier variants are the source tasks, so the "
                "experiment can have no other tasks but test ones"
            )
        (final,) = heads
        kind = getattr(self.learner, "kind", "") if self.learner else self.agent.kind
        takes_values = kind in KINDS and KINDS[kind].takes_task_values
        if final.vary and not takes_values:
            raise InputError(
                f"task {final.name!r}: vary needs the built-in PPO, which can evaluate on a "
                'distribution; under [agent], set kind = "ppo", or use jaxcur.CurriculumEnv'
            )
        family = expanded(final, takes_numbers=takes_values)
        variants = (task for task in family.tasks if task is not final)
        others = [apart_from(task, final) for task in others]
        vars(self).update(tasks=(*variants, final, *others), family=family)

    @functools.cached_property
    def family(self) -> TaskFamily:
        """What a teacher chooses among: the easier variants, or else the tasks in their order."""
        return in_order([self.by_name[name] for name in (*self.sources, *self.finals)])

    @property
    def has_variants(self) -> bool:
        return self.by_name[self.finals[0]].has_axes

    def _check_names(self) -> None:
        limits.enforce(len(self.tasks), limits.TASKS, "tasks", "use fewer")
        for name, count in collections.Counter(task.name for task in self.tasks).items():
            if count > 1:
                raise InputError(f"duplicate task name {name!r}")
        for name, count in collections.Counter([*self.finals, *self.test]).items():
            if name not in self.by_name:
                raise unknown(
                    f"{'final' if name in self.finals else 'test'} task", name, self.by_name
                )
            if count > 1:
                raise InputError(f"the task {name!r} is named twice in final and test")
        if self.longest > len(self.sources) and not self.space.repeats:
            raise InputError(
                f"max_length: {self.max_length} is above the number of source tasks, "
                f"{len(self.sources)}"
            )

    def _check_metrics(self) -> None:
        given = self.metrics
        with located("metrics"):
            score_function(given.success)
        if all(task.steps for task in self.tasks):
            for key in sorted(given.model_fields_set & {"evaluate_every", "jumpstart_episodes"}):
                raise InputError(
                    f"metrics: {key} counts episodes, and every task has steps; the steps between "
                    "evaluations are evaluate_steps"
                )
        if given.regret_floor is None and given.regret_target is None:
            return
        for name in self.finals:
            floor, target = return_scale(self.by_name[name], given)
            if floor > target and given.regret_floor is not None:
                raise InputError(
                    f"metrics: regret_floor, {floor:g}, is above the target, {target:g}"
                )
            if floor > target:
                warn(
                    f"metrics: regret_target, {target:g}, is below the worst return, {floor:g}, so "
                    "regret has no scale"
                )

    def __repr__(self) -> str:
        return f"<Experiment {self.name!r}: {len(self.sources)} sources, final {self.final!r}>"

    def check_trials(self, trials: int) -> None:
        limits.enforce(trials, limits.TRIALS, "trials", "use fewer")
        longest = max(self.tasks, key=lambda task: task.episodes or 0)
        what = f"trials times episodes in task {longest.name!r}"
        episodes = int((longest.episodes or 0) * max(1, *self.space.durations))
        limits.enforce(trials * episodes, limits.TRIAL_EPISODES, what, "lower one of them")

    def replace(self, **changes: Any) -> Self:
        """Returns a copy with other values for some fields. A dictionary replaces a whole table."""
        check_fields(changes)
        _warn_of_dropped_settings(changes, {name: getattr(self, name) for name in TABLES})
        other = dataclasses.replace(self, **changes)
        vars(other).update(origin=None if "tasks" in changes else self.origin)
        return other

    def updated(self, **changes: Any) -> Self:
        """Like `replace`, but `agent`, `metrics` and `space` keep the keys that are not given."""
        for table in TABLES:
            if isinstance(given := changes.get(table), Mapping):
                changes[table] = merged(getattr(self, table), given)
        return self.replace(**changes)

    @functools.cached_property
    def finals(self) -> tuple[str, ...]:
        return (self.final,) if isinstance(self.final, str) else self.final

    @functools.cached_property
    def sources(self) -> tuple[str, ...]:
        """The names of all tasks but the final and the test ones."""
        return tuple(name for name in self.by_name if name not in (*self.finals, *self.test))

    @property
    def longest(self) -> int:
        """`max_length`, or its default."""
        by_default = min(len(self.sources), MAX_LENGTH) if self.has_variants else len(self.sources)
        return by_default if self.max_length is None else self.max_length

    @functools.cached_property
    def by_name(self) -> dict[str, Task]:
        return {task.name: task for task in self.tasks}

    @functools.cached_property
    def active_learner(self) -> Any:
        """`learner`, or its default."""
        if isinstance(self.learner, BaseLearner):
            return self.learner.for_tasks(self.tasks)
        return self.learner or build_learner(self.tasks, self.agent, self.transfer)

    # The planner's answers, for stages and final tasks by name.

    @functools.cached_property
    def base_learner(self) -> BaseLearner:
        """`active_learner`, behind the interface that jaxcur's own code uses."""
        if isinstance(self.active_learner, BaseLearner):
            return self.active_learner
        from jaxcur.learners.whole_stage import WrappedLearner

        return WrappedLearner(self.active_learner)

    @property
    def transfer_name(self) -> str:
        """Says how an agent carries over, in a report."""
        kind = self.agent.kind
        return "custom" if self.learner else self.transfer if kind == DEFAULT_KIND else kind

    def dependencies(self, task: Task) -> list[object]:
        """Returns what training or evaluation in this task depends on, whatever its length."""
        libraries = tuple(map(importlib.import_module, task.traits.libraries))
        return [
            self.base_learner.dependencies(task),
            task.name.encode(),
            task.domain,
            # Keys have two places for libraries: one for several, and one for a single one.
            libraries if len(libraries) > 1 else None,
            libraries[0] if len(libraries) == 1 else None,
            task.max_steps,
            task.variables,
            None if type(task) is Task else task,  # A subclass may have fields of its own.
        ]

    @functools.cached_property
    def goals_by_final(self) -> dict[str, Goals]:
        return {n: goals_for(self.by_name[n], self.metrics, self.total_steps) for n in self.finals}

    @functools.cached_property
    def return_bounds(self) -> dict[str, tuple[float, float]]:
        """The least and the greatest return of an episode, in each final task."""
        return {name: possible_returns(self.by_name[name], self.metrics) for name in self.finals}

    @property
    def goals(self) -> Goals:
        return self.goals_by_final[self.finals[0]]


def check_fields(changes: Mapping[str, object]) -> None:
    """Refuses a name that is no field of `Experiment`."""
    fields = [field.name for field in dataclasses.fields(Experiment)]
    for key in changes.keys() - set(fields):
        raise unknown("setting", key, fields)


def _warn_of_dropped_settings(changes: Mapping[str, object], tables: Mapping[str, Schema]) -> None:
    for name, table in tables.items():
        if isinstance(given := changes.get(name), Mapping):
            unusual = {"kind", *table.model_dump(by_alias=True, exclude_defaults=True)}
            lost = [f"{k} = {v!r}" for k, v in omitted(table, given).items() if k in unusual]
            if lost:
                warn(
                    f"{name}: this replaces the whole table, and so drops {', '.join(lost)}; to "
                    f"change some keys alone, use experiment.updated({name}=...)"
                )
