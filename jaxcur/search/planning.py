"""Turns an experiment's settings into a plan for each stage, and says how runs are related."""

import dataclasses
from collections.abc import Mapping

import numpy as np

from jaxcur import limits
from jaxcur.envs.task import Task
from jaxcur.errors import InputError, located
from jaxcur.experiments.settings import MetricSettings
from jaxcur.experiments.task_family import TaskFamily
from jaxcur.learners.interface import BaseLearner, HasShorterRuns
from jaxcur.learners.plan import Evaluation, Plan, WholeStage
from jaxcur.search.space import Space
from jaxcur.search.stage import Stage, Stages
from jaxcur.teachers.names import DEFAULT_METHOD
from jaxcur.teachers.sampler import SamplerSettings

_PHASES, _PHASES_OF_A_TOTAL, _FEWEST_PHASES = 20, 40, 4
# A task in episodes is evaluated many times, and one lucky mean is enough to reach its threshold.
EPISODES_WITH_CHANCE = 30


@dataclasses.dataclass(frozen=True, kw_only=True)
class FinalTaskEvaluation:
    """Evaluation of the final tasks in every stage, over a budget for the whole curriculum."""

    tasks: tuple[Task, ...]
    total_steps: int
    every: int
    episodes: int

    @property
    def eval_steps(self) -> np.ndarray:
        return _multiples(self.every, self.total_steps)


@dataclasses.dataclass(frozen=True, kw_only=True)
class StagePlan(Plan):
    """A learner's plan, with what the loop of a stage has to do around it."""

    evaluation: Evaluation | None = None  # Its `every` is in the unit of `length`.
    until: float | None = None  # Stop once the mean evaluation over the tasks reaches this.
    final_evaluation: FinalTaskEvaluation | None = None
    teacher: bool = False  # Whether progress in evaluations decides which task is drawn.
    sampler: SamplerSettings | None = None  # Or the default teacher does.

    @property
    def in_phases(self) -> bool:
        """Whether the stage needs a session, which is stopped for each evaluation from step 0."""
        is_simple = not self.in_steps and len(self.tasks) == 1
        return not is_simple or self.until is not None or self.final_evaluation is not None

    @property
    def for_learner(self) -> Plan | WholeStage:
        """What the stage asks of the learner."""
        return self if self.in_phases else self.whole_stage()

    def whole_stage(self, *, compile_quickly: bool = False) -> WholeStage:
        """Returns the one call to the learner that trains a stage without phases."""
        (task,) = self.tasks
        return WholeStage(
            task=task,
            episodes=self.length,
            evaluation=self.evaluation,
            keep_agents=self.keep_agents,
            compile_quickly=compile_quickly,
        )

    @property
    def eval_steps(self) -> np.ndarray:
        """Where a plan in phases is evaluated, in its own unit."""
        assert self.evaluation
        return _multiples(self.evaluation.every, self.length)


def _multiples(every: int, end: int) -> np.ndarray:
    """Returns 0, each multiple of `every` below `end`, and `end`."""
    return np.append(np.arange(0, end, every), end)


@dataclasses.dataclass(frozen=True, eq=False)
class Planner:
    learner: BaseLearner
    tasks: Mapping[str, Task]
    space: Space
    family: TaskFamily
    metrics: MetricSettings
    total_steps: int | None
    _plans: dict[Stage, StagePlan] = dataclasses.field(default_factory=dict)

    def tasks_of(self, stage: Stage) -> tuple[Task, ...]:
        return tuple(self.tasks[name] for name in stage.tasks)

    def plan(self, stage: Stage) -> StagePlan:
        """Returns what a run of this stage asks of the learner, if the learner can do it."""
        if stage not in self._plans:
            if stage.cutoff == "all":
                with located(f"{'task' if stage.name in self.tasks else 'stage'} {stage.name!r}"):
                    plan = self._whole_plan(stage)
                    self.learner.check_plan(plan.for_learner)
            else:
                plan = self.jumpstart_plan(stage) or self.plan(stage.whole)
            self._plans[stage] = plan
        return self._plans[stage]

    def jumpstart_plan(self, final: Stage) -> StagePlan | None:
        """Returns the start of a final task's plan that is enough to measure jumpstart.

        It is None if no shorter plan gives exactly the jumpstart of the whole task.
        """
        plan = self.plan(final.whole)
        if self.total_steps or not plan.evaluation:
            return None
        if plan.in_phases:  # Jumpstart is then the evaluation before any learning.
            return dataclasses.replace(plan, length=0)
        if not isinstance(self.learner, HasShorterRuns):
            return None
        episodes = self.learner.shortest_matching_run(self.metrics.jumpstart_episodes)
        if episodes and episodes < plan.length:
            return dataclasses.replace(plan, length=episodes)
        return None

    def _whole_plan(self, stage: Stage) -> StagePlan:
        tasks, total, metrics = self.tasks_of(stage), self.total_steps, self.metrics
        if stage.role not in ("source", "final") and not total:
            raise InputError("this baseline needs total_steps")
        episodes, is_auto = self._evaluation_episodes(tasks), stage.role == "auto_teacher"
        plan = StagePlan(
            tasks=tasks,
            length=0,
            final_evaluation=self._final_evaluation(stage, total) if total else None,
            teacher=stage.role == "teacher",
            sampler=self.family.sampler_settings(DEFAULT_METHOD, self.learner, metrics)
            if is_auto
            else None,
            keep_agents=not stage.is_final,
            reports_episodes=is_auto,
        )
        if total and stage.role != "source":  # It takes whatever is left of the budget.
            every = -(-total // _PHASES) if plan.teacher else total
            return dataclasses.replace(
                plan, length=total, in_steps=True, evaluation=Evaluation(every, episodes)
            )
        if len({task.unit for task in tasks}) > 1:
            raise InputError("a mixture's tasks should all have steps, or all episodes")
        own, in_steps = sum(task.length for task in tasks), bool(tasks[0].steps)
        untils = [task.until for task in tasks]
        promotes = None not in untils and (in_steps or not stage.is_final)
        plan = dataclasses.replace(
            plan,
            length=max(1, round(stage.share * own)),
            in_steps=in_steps,
            until=float(np.mean(np.array(untils))) if promotes else None,
        )
        if not plan.in_phases:
            evaluation = self.evaluation_in_episodes(tasks[0]) if stage.is_final else None
            return dataclasses.replace(plan, evaluation=evaluation)
        if in_steps:
            every = self._interval(own, _PHASES, episodes * sum(task.max_steps for task in tasks))
        else:
            every = metrics.evaluate_every if promotes else limits.TRIAL_EPISODES
        limits.enforce(plan.length + (total or 0), limits.TASK_STEPS, tasks[0].unit, "use fewer")
        return dataclasses.replace(plan, evaluation=Evaluation(every, episodes))

    def evaluation_in_episodes(self, final: Task) -> Evaluation:
        """Returns how a final task that lasts for a number of episodes is evaluated."""
        episodes = self.metrics.evaluation_episodes
        if "evaluation_episodes" not in self.metrics.model_fields_set:
            episodes = EPISODES_WITH_CHANCE if final.may_have_chance else 1
        return Evaluation(self.metrics.evaluate_every, episodes)

    def _final_evaluation(self, stage: Stage, total: int) -> FinalTaskEvaluation:
        finals = tuple(self.tasks[name] for name in self.space.finals)
        episodes = self._evaluation_episodes(finals)
        cost = episodes * max(task.max_steps for task in finals)
        return FinalTaskEvaluation(
            tasks=self.tasks_of(stage) if stage.is_final else finals,
            total_steps=total,
            every=self._interval(total, _PHASES_OF_A_TOTAL, cost),
            episodes=episodes,
        )

    def _evaluation_episodes(self, tasks: tuple[Task, ...]) -> int:
        if "evaluation_episodes" in self.metrics.model_fields_set:
            return self.metrics.evaluation_episodes
        return max(map(self.learner.evaluation_episodes, tasks))

    def _interval(self, steps: int, phases: int, cost: int) -> int:
        """Returns the steps between evaluations, each of which takes at most `cost` steps.

        By default they are far enough apart to cost no more than the learning does.
        """
        by_default = min(max(-(-steps // phases), cost), -(-steps // _FEWEST_PHASES))
        every = self.metrics.evaluate_steps or by_default
        limits.enforce(steps // every, limits.PHASES, "evaluation phases", "raise evaluate_steps")
        return every

    def remembered(self, stages: Stages) -> Stages:
        """Drops the first stages, as far as they make no difference to the last one's run."""
        # Under a total budget, every stage shortens the later ones.
        if self.total_steps or any(len(stage.tasks) > 1 for stage in stages):
            return stages
        names = tuple(stage.tasks[0] for stage in stages)
        first = len(names) - len(self.learner.remembered(names))
        # A task's random numbers depend on how often it has come before.
        while (earliest := min(map(names.index, names[first:]), default=first)) < first:
            first = earliest
        return stages[first:]

    def seed_name(self, stages: Stages) -> str:
        """All durations of a stage have the same random numbers, and each visit has new ones."""
        tasks = stages[-1].tasks
        visits = sum(stage.tasks == tasks for stage in stages) if self.space.repeats else 1
        return "\n".join(tasks) + "\n" * (visits - 1)
