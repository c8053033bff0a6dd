"""What a run of `jaxcur train` needs of an experiment, and the settings that its folder keeps."""

import dataclasses
import functools
import math

from jaxcur import limits
from jaxcur.envs.capabilities import Levelled, PythonEnvironment, level_seeds
from jaxcur.envs.task import Task
from jaxcur.errors import InputError
from jaxcur.experiments.experiment import Experiment
from jaxcur.experiments.task_family import TEACHER_EPISODES, TEACHER_STEPS, TaskFamily
from jaxcur.exploration.schedule import ExplorationSchedule
from jaxcur.exploration.waiting_schedule import WaitingSchedule
from jaxcur.learners.interface import ImitatingLearner
from jaxcur.learners.plan import Plan, TaskInputs
from jaxcur.tasks.listing import Listing
from jaxcur.teachers.kinds import MakeMethod, method_name
from jaxcur.teachers.names import DEFAULT_METHOD, EXPLORE, PLAIN, TAUGHT, agent_of
from jaxcur.teachers.sampler import SamplerSettings
from jaxcur.teachers.teacher import Teacher


@dataclasses.dataclass(frozen=True, kw_only=True)
class LoopSettings:
    """A folder records these by name. None depends on the budget, so a larger one extends a run."""

    teacher_steps: int = TEACHER_STEPS
    teacher_episodes: int = TEACHER_EPISODES
    evaluation_episodes: int = 20
    updates_between_evaluations: int = 4  # Of the teacher, at the least.
    evaluation_growth: float = 0.05  # Later intervals are this share of the steps so far.
    held_out_episodes: int = 100
    # Where steps are costly, evaluations take at most this share of them, and have fewer episodes.
    evaluation_share: float | None = 0.1
    costly_episodes: int = 10
    confirmation_share: float = 0.25  # A test waits while earlier ones have cost more of the steps.
    auto_explores: bool = True  # Where training gets no signal.
    auto_races: bool = True  # If not, it has one agent, which is both taught and exploring.


def for_training(experiment: Experiment) -> Experiment:
    """Returns it with a family and `total_steps`, and refuses one that no teacher can train."""
    if experiment.finals[1:]:
        raise InputError("train takes one final task; choose it with --final")
    if isinstance(experiment.family.final.domain, Levelled):
        from jaxcur.experiments.minigrid_defaults import with_built_in_family

        experiment = with_built_in_family(experiment)
    family = experiment.family
    if not (total := experiment.total_steps):
        tasks = [family.final] if experiment.has_variants else family.tasks
        total = sum(task.steps or task.episodes * task.max_steps for task in tasks)
        experiment = experiment.replace(total_steps=total)
    phases = total // (experiment.metrics.evaluate_steps or total)
    limits.enforce(phases, limits.PHASES, "evaluation phases", "raise evaluate_steps")
    experiment.base_learner.check_plan(plan_for(experiment.family.tasks, total))
    return experiment


def plan_for(tasks: tuple[Task, ...], steps: int, *, value_errors: bool = False) -> Plan:
    return Plan(
        tasks=tasks, length=steps, in_steps=True, reports_episodes=True, value_errors=value_errors
    )


def check_method(experiment: Experiment, method: str | MakeMethod) -> None:
    if method == EXPLORE:
        if isinstance(explorer := explorer_for(experiment), CannotExplore):
            raise InputError(f"the teacher explore {explorer.reason}")
        return
    teacher = Teacher(experiment.family.family, method)
    teacher.state()  # It has to fit in a checkpoint.
    if teacher.needs_value_errors and not experiment.base_learner.has_value_errors:
        raise InputError(
            f'the teacher {teacher.name} needs value errors, which only kind = "ppo" reports'
        )


@dataclasses.dataclass(frozen=True)
class CannotExplore:
    """Why an experiment's agents can neither explore nor imitate.

    Attributes:
      reason: It follows the words "the teacher".
      is_about_tasks: Whether the learner could explore in other tasks.
    """

    reason: str
    is_about_tasks: bool = True


def explorer_for(experiment: Experiment) -> ImitatingLearner | CannotExplore:
    """Returns the learner that explores and imitates, or the reason why there is none."""
    learner = experiment.base_learner
    if not isinstance(learner, ImitatingLearner):
        return CannotExplore(
            'needs a learner that can imitate its solutions, which only kind = "ppo" does',
            is_about_tasks=False,
        )
    tasks = experiment.family.tasks
    originals = [task.domain for task in tasks if isinstance(task.domain, PythonEnvironment)]
    if any(domain.ignores_seed for domain in originals):
        return CannotExplore(
            "has no sound way back to a state, since two environments differ on the same seed; "
            "take all randomness from `self.np_random`, after `super().reset(seed=seed)`"
        )
    kinds = {(task.spec.python_callback, len(task.domain.variables)) for task in tasks}
    if len(kinds) > 1 and learner.resources.holds_gil:
        return CannotExplore(
            "needs tasks that are all Python environments with the same observations, or none"
        )
    return learner


def schedule_for(method: str | MakeMethod, loop: LoopSettings) -> ExplorationSchedule | None:
    """Returns None for a teacher that neither explores nor imitates."""
    waits = method == DEFAULT_METHOD and loop.auto_explores
    if not (waits or method == EXPLORE):
        return None
    if not loop.auto_races:
        return WaitingSchedule(waits=waits)
    return ExplorationSchedule(is_active=not waits)


def is_race(method: str | MakeMethod, loop: LoopSettings) -> bool:
    return method == DEFAULT_METHOD and loop.auto_races


def first_agents(experiment: Experiment, method: str | MakeMethod, loop: LoopSettings) -> list[str]:
    """Returns the names of the agents with which a run begins."""
    if is_race(method, loop):
        return [TAUGHT, PLAIN] if experiment.family.family.size > 1 else [PLAIN]
    return [agent_of(method_name(method))]


def most_agents(experiment: Experiment, method: str | MakeMethod, loop: LoopSettings) -> int:
    """Returns how many agents one run may have to hold in memory."""
    can_explore = not isinstance(explorer_for(experiment), CannotExplore)
    may_split = is_race(method, loop) and can_explore and schedule_for(method, loop) is not None
    return len(first_agents(experiment, method, loop)) + may_split


def budget_of(experiment: Experiment) -> int:
    """A learner takes its steps in whole rollouts."""
    total = experiment.total_steps or 0
    return total - total % experiment.base_learner.rollout_steps


def last_start(experiment: Experiment) -> int:
    """Returns the most steps after which the budget has room for another rollout."""
    return budget_of(experiment) - experiment.base_learner.rollout_steps


@functools.lru_cache(maxsize=1)
def drawn_family(experiment: Experiment) -> TaskFamily:
    return experiment.family.drawn()


def teacher_and_plan(
    experiment: Experiment, method: str | MakeMethod, loop: LoopSettings
) -> tuple[SamplerSettings, Plan]:
    method = "none" if method == EXPLORE else method
    family, intervals = drawn_family(experiment), (loop.teacher_steps, loop.teacher_episodes)
    sampler = family.sampler_settings(
        method, experiment.base_learner, experiment.metrics, *intervals
    )
    tasks, needs_errors = family.tasks, Teacher(family.family, method).needs_value_errors
    is_one = family.family.target.is_one_task
    if method == "none" and is_one:  # The learner is spared the other tasks.
        listing = Listing(family.family, (tuple(family.family.top.tolist()),))
        tasks = (family.final,)
        sampler = sampler._replace(listing=listing, own_thresholds=(math.nan,))
    if needs_errors:
        seeds = (level_seeds(task.domain, evaluation=False) for task in tasks)
        sampler = sampler._replace(levels=min(map(len, seeds)))
    plan = plan_for(tasks, budget_of(experiment), value_errors=needs_errors)
    if method != "none" or not is_one:
        plan = dataclasses.replace(plan, task_inputs=TaskInputs.of(sampler.listing))
    return sampler, plan if is_one else dataclasses.replace(
        plan, draw_target=family.listing.target_values
    )
