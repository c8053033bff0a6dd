"""Turns an experiment into its space of curricula, and into a plan for each stage."""

import dataclasses
import functools
from collections.abc import Iterable

import numpy as np

from jaxcur import limits
from jaxcur.envs.task import Task
from jaxcur.errors import InputError, located
from jaxcur.experiments.experiment import Experiment
from jaxcur.learners.curves import Evaluation
from jaxcur.learners.interface import HasShorterRuns
from jaxcur.learners.plan import Plan, WholeStage
from jaxcur.learners.sarsa.settings import before_epsilon_falls
from jaxcur.search.experiment_info import ExperimentInfo
from jaxcur.search.space import Curriculum, Space, Stage, Stages
from jaxcur.teachers.names import DEFAULT_METHOD
from jaxcur.teachers.sampler import SamplerSettings

_PHASES = 20
_PHASES_OF_A_TOTAL = 40
_FEWEST_PHASES = 4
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


def most_steps_in(task: Task) -> int:
    """Returns the most learning steps that one agent can take in a task."""
    return task.steps or task.episodes * task.max_steps


def _multiples(every: int, end: int) -> np.ndarray:
    """Returns 0, each multiple of `every` below `end`, and `end`."""
    return np.append(np.arange(0, end, every), end)


class Planner:
    """Answers a search's questions about one experiment.

    Attributes:
      experiment: The experiment, as the user gave it.
      learner: The experiment's learner, behind the internal interface.
      space: The curricula that a search may try.
    """

    def __init__(self, experiment: Experiment) -> None:
        self.experiment = experiment
        self.learner = experiment.base_learner
        self.space = Space(
            experiment.sources, experiment.longest, experiment.finals, **dict(experiment.space)
        )
        _ = self.space.stages  # Refuses a space with too many stages now.
        self._plans: dict[Stage, StagePlan] = {}

    @functools.cached_property
    def info(self) -> ExperimentInfo:
        """What stores and tables keep of the experiment."""
        experiment = self.experiment
        finals = [experiment.by_name[name] for name in experiment.finals]
        missing: dict[str, str] = {}
        for goals in experiment.goals_by_final.values():
            missing |= goals.missing()
        return ExperimentInfo(
            name=experiment.name,
            sources=experiment.sources,
            final=experiment.finals[0],
            max_length=experiment.longest,
            trials=experiment.trials,
            seed=experiment.seed,
            transfer=experiment.transfer_name,
            missing=missing,
            other_finals=experiment.finals[1:],
            most_steps=tuple(experiment.total_steps or most_steps_in(task) for task in finals),
            jumpstart_steps=self._jumpstart_steps(),
            total_steps=experiment.total_steps,
            **dict(experiment.space),
        )

    def _jumpstart_steps(self) -> tuple[int, ...]:
        """Returns the most steps that jumpstart needs in each final task, or () if unknown."""
        experiment = self.experiment
        if experiment.learner or experiment.total_steps or ":" in experiment.agent.kind:
            return ()
        episodes = before_epsilon_falls(experiment.metrics.jumpstart_episodes)
        finals = (experiment.by_name[name] for name in experiment.finals)
        return tuple(0 if task.steps else episodes * task.max_steps for task in finals)

    def curriculum(self, names: Iterable[str]) -> Curriculum:
        """Checks the names of a curriculum's stages, which need not be in the search's space."""
        return self.space.check(names, any_stage=True)

    def stages(self, names: Iterable[str]) -> Stages:
        """Parses the names of stages and of final tasks."""
        return tuple(map(self.space.stage, names))

    def tasks_of(self, stage: Stage) -> tuple[Task, ...]:
        return tuple(self.experiment.by_name[name] for name in stage.tasks)

    def plan(self, stage: Stage | str) -> StagePlan:
        """Returns what a run of a stage asks of the learner.

        Args:
          stage: A stage, or the name of a stage or of a final task.

        Raises:
          InputError: If the learner cannot follow the plan.
        """
        if isinstance(stage, str):
            stage = self.space.stage(stage)
        if stage not in self._plans:
            if stage.cutoff == "all":
                noun = "task" if stage.name in self.experiment.by_name else "stage"
                with located(f"{noun} {stage.name!r}"):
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
        if self.experiment.total_steps or not plan.evaluation:
            return None
        if plan.in_phases:  # Jumpstart is then the evaluation before any learning.
            return dataclasses.replace(plan, length=0)
        if not isinstance(self.learner, HasShorterRuns):
            return None
        episodes = self.learner.shortest_matching_run(self.experiment.metrics.jumpstart_episodes)
        if episodes and episodes < plan.length:
            return dataclasses.replace(plan, length=episodes)
        return None

    def _whole_plan(self, stage: Stage) -> StagePlan:
        tasks = self.tasks_of(stage)
        total, metrics = self.experiment.total_steps, self.experiment.metrics
        if stage.role not in ("source", "final") and not total:
            raise InputError(
                f"the baseline {stage.role} needs total_steps; set that in the experiment"
            )
        episodes = self._evaluation_episodes(tasks)
        sampler = None
        if stage.role == "auto_teacher":
            sampler = self.experiment.family.sampler_settings(DEFAULT_METHOD, self.learner, metrics)
        plan = StagePlan(
            tasks=tasks,
            length=0,
            final_evaluation=self._final_evaluation(stage, total) if total else None,
            teacher=stage.role == "teacher",
            sampler=sampler,
            keep_agents=not stage.is_final,
            reports_episodes=sampler is not None,
        )
        if total and stage.role != "source":  # It takes whatever is left of the budget.
            every = -(-total // _PHASES) if plan.teacher else total
            return dataclasses.replace(
                plan, length=total, in_steps=True, evaluation=Evaluation(every, episodes)
            )
        if len({task.unit for task in tasks}) > 1:
            raise InputError("a mixture's tasks should all have steps, or all episodes")
        full_length = sum(task.length for task in tasks)
        in_steps = bool(tasks[0].steps)
        untils = [task.until for task in tasks]
        promotes = None not in untils and (in_steps or not stage.is_final)
        plan = dataclasses.replace(
            plan,
            length=max(1, round(stage.share * full_length)),
            in_steps=in_steps,
            until=float(np.mean(np.array(untils))) if promotes else None,
        )
        if not plan.in_phases:
            evaluation = self.evaluation_in_episodes(tasks[0]) if stage.is_final else None
            return dataclasses.replace(plan, evaluation=evaluation)
        if in_steps:
            cost = episodes * sum(task.max_steps for task in tasks)
            every = self._interval(full_length, _PHASES, cost)
        else:
            every = metrics.evaluate_every if promotes else limits.TRIAL_EPISODES
        limits.enforce(plan.length + (total or 0), limits.TASK_STEPS, tasks[0].unit, "use fewer")
        return dataclasses.replace(plan, evaluation=Evaluation(every, episodes))

    def evaluation_in_episodes(self, final: Task) -> Evaluation:
        """Returns how a final task that lasts for a number of episodes is evaluated."""
        episodes = self.experiment.metrics.evaluation_episodes
        if "evaluation_episodes" not in self.experiment.metrics.model_fields_set:
            episodes = EPISODES_WITH_CHANCE if final.may_have_chance else 1
        return Evaluation(self.experiment.metrics.evaluate_every, episodes)

    def _final_evaluation(self, stage: Stage, total: int) -> FinalTaskEvaluation:
        finals = tuple(self.experiment.by_name[name] for name in self.space.finals)
        episodes = self._evaluation_episodes(finals)
        cost = episodes * max(task.max_steps for task in finals)
        return FinalTaskEvaluation(
            tasks=self.tasks_of(stage) if stage.is_final else finals,
            total_steps=total,
            every=self._interval(total, _PHASES_OF_A_TOTAL, cost),
            episodes=episodes,
        )

    def _evaluation_episodes(self, tasks: tuple[Task, ...]) -> int:
        if "evaluation_episodes" in self.experiment.metrics.model_fields_set:
            return self.experiment.metrics.evaluation_episodes
        return max(map(self.learner.evaluation_episodes, tasks))

    def _interval(self, steps: int, phases: int, cost: int) -> int:
        """Returns the steps between evaluations, each of which takes at most `cost` steps.

        By default they are far enough apart to cost no more than the learning does.
        """
        by_default = min(max(-(-steps // phases), cost), -(-steps // _FEWEST_PHASES))
        every = self.experiment.metrics.evaluate_steps or by_default
        limits.enforce(steps // every, limits.PHASES, "evaluation phases", "raise evaluate_steps")
        return every

    def remembered(self, names: tuple[str, ...]) -> tuple[str, ...]:
        """Like `remembered_stages`, but takes and returns the stages' names."""
        kept = self.remembered_stages(self.stages(names))
        return names[len(names) - len(kept) :]

    def remembered_stages(self, stages: Stages) -> Stages:
        """Drops the first stages, as far as they make no difference to the last stage's run."""
        # Under a total budget, every stage shortens the later ones.
        if self.experiment.total_steps or any(len(stage.tasks) > 1 for stage in stages):
            return stages
        names = tuple(stage.tasks[0] for stage in stages)
        first = len(names) - len(self.learner.remembered(names))
        # A task's random numbers depend on how often it has come before.
        while (earliest := min(map(names.index, names[first:]), default=first)) < first:
            first = earliest
        return stages[first:]

    def seed_name(self, stages: Stages) -> str:
        """Returns the text from which the last stage's random numbers are derived.

        All durations of a stage have the same random numbers, and each repeat has new ones.
        """
        tasks = stages[-1].tasks
        visits = sum(stage.tasks == tasks for stage in stages) if self.space.repeats else 1
        return "\n".join(tasks) + "\n" * (visits - 1)
