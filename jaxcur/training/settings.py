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
from jaxcur.exploration.schedule import ExplorationSchedule, WaitingSchedule
from jaxcur.learners.interface import ImitatingLearner
from jaxcur.learners.plan import Plan, TaskInputs
from jaxcur.tasks.buffer import Listing
from jaxcur.teachers.method import MakeMethod, method_name
from jaxcur.teachers.names import DEFAULT_METHOD, EXPLORE, PLAIN, TAUGHT, agent_of
from jaxcur.teachers.sampler import SamplerSettings
from jaxcur.teachers.teacher import Teacher

_NO_TEACHER = "none"


@dataclasses.dataclass(frozen=True, kw_only=True)
class LoopSettings:
    """The settings of the training loop, which a folder records by name.

    No setting depends on the budget, so a larger budget extends a run.

    Attributes:
      teacher_steps: The steps between two updates of the teacher.
      teacher_episodes: For a learner that plays one episode at a time, the teacher is updated after
        the steps of so many episodes, where those are fewer.
      evaluation_episodes: The episodes of an evaluation, unless the experiment says.
      updates_between_evaluations: The fewest updates of the teacher between two evaluations.
      evaluation_growth: Later evaluations are apart by this share of the steps so far.
      held_out_episodes: The episodes on which the chosen agent is scored.
      evaluation_share: Where steps are costly, evaluations take at most this share of the steps.
      costly_episodes: The episodes of an evaluation where steps are costly.
      confirmation_share: A test of whether the task is solved waits while the earlier tests have
        cost more than this share of the steps.
      auto_explores: Whether `auto` explores where training gets no signal.
      auto_races: Whether `auto` has separate agents. If not, one agent is taught and explores.
    """

    teacher_steps: int = TEACHER_STEPS
    teacher_episodes: int = TEACHER_EPISODES
    evaluation_episodes: int = 20
    updates_between_evaluations: int = 4
    evaluation_growth: float = 0.05
    held_out_episodes: int = 100
    evaluation_share: float | None = 0.1
    costly_episodes: int = 10
    confirmation_share: float = 0.25
    auto_explores: bool = True
    auto_races: bool = True


def for_training(experiment: Experiment) -> Experiment:
    """Returns the experiment with a family and `total_steps`, or refuses to train on it."""
    if experiment.finals[1:]:
        raise InputError(
            f"train takes one final task, and this experiment has {', '.join(experiment.finals)}; "
            "choose it with --final"
        )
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
    """Returns the plan of a run, which lasts so many steps and reports every episode."""
    return Plan(
        tasks=tasks, length=steps, in_steps=True, reports_episodes=True, value_errors=value_errors
    )


def check_method(experiment: Experiment, method: str | MakeMethod) -> None:
    """Raises `InputError` if this teacher cannot train the experiment's learner."""
    if method == EXPLORE:
        if isinstance(explorer := explorer_for(experiment), CannotExplore):
            raise InputError(f"the teacher explore {explorer.reason}")
        return
    teacher = Teacher(experiment.family.family, method)
    teacher.state()  # Raises now if the teacher's state cannot go into a checkpoint.
    if teacher.needs_value_errors and not experiment.base_learner.has_value_errors:
        raise InputError(
            f'the teacher {teacher.name} needs value errors, which only kind = "ppo" reports'
        )


@dataclasses.dataclass(frozen=True)
class CannotExplore:
    """Why an experiment's agents can neither explore nor imitate.

    Attributes:
      reason: The end of a sentence that begins with "the teacher".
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
    """Returns how much a run explores, or None for a teacher that never explores."""
    waits = method == DEFAULT_METHOD and loop.auto_explores
    if not (waits or method == EXPLORE):
        return None
    if not loop.auto_races:
        return WaitingSchedule(waits=waits)
    return ExplorationSchedule(is_active=not waits)


def is_race(method: str | MakeMethod, loop: LoopSettings) -> bool:
    """Whether separate agents share the run's budget."""
    return method == DEFAULT_METHOD and loop.auto_races


def is_plain(method: str | MakeMethod) -> bool:
    """Whether an agent under this teacher trains on the target alone."""
    return method in (_NO_TEACHER, EXPLORE)


def _picker_of_tasks(method: str | MakeMethod) -> str | MakeMethod:
    """Returns the teaching method that picks the tasks under a teacher of `train`."""
    return _NO_TEACHER if is_plain(method) else method


def first_agents(
    experiment: Experiment, method: str | MakeMethod, loop: LoopSettings
) -> dict[str, str | MakeMethod]:
    """Returns the names of the agents with which a run begins, each with its teaching method."""
    if not is_race(method, loop):
        return {agent_of(method_name(method)): _picker_of_tasks(method)}
    if experiment.family.family.size == 1:  # A teacher would have no choice.
        return {PLAIN: _NO_TEACHER}
    return {TAUGHT: method, PLAIN: _NO_TEACHER}


def most_agents(experiment: Experiment, method: str | MakeMethod, loop: LoopSettings) -> int:
    """Returns how many agents one run may have to hold in memory."""
    can_explore = not isinstance(explorer_for(experiment), CannotExplore)
    may_split = is_race(method, loop) and can_explore and schedule_for(method, loop) is not None
    at_first = len(first_agents(experiment, method, loop))
    return at_first + 1 if may_split else at_first


def budget_of(experiment: Experiment) -> int:
    """Returns `total_steps`, rounded down to a whole number of the learner's rollouts."""
    total = experiment.total_steps or 0
    return total - total % experiment.base_learner.rollout_steps


def last_start(experiment: Experiment) -> int:
    """Returns the most steps after which the budget has room for another rollout."""
    return budget_of(experiment) - experiment.base_learner.rollout_steps


@functools.lru_cache(maxsize=1)
def drawn_family(experiment: Experiment) -> TaskFamily:
    """Returns the experiment's family with its levels drawn. The runs of a process share it."""
    return experiment.family.drawn()


def teacher_and_plan(
    experiment: Experiment, method: str | MakeMethod, loop: LoopSettings
) -> tuple[SamplerSettings, Plan]:
    """Returns the settings of a run's teacher, and the plan that all its agents train on."""
    method = _picker_of_tasks(method)
    family = drawn_family(experiment)
    budget = budget_of(experiment)
    teaching = family.sampler_settings(
        method,
        experiment.base_learner,
        experiment.metrics,
        steps=loop.teacher_steps,
        episodes=loop.teacher_episodes,
    )
    has_one_target = family.family.target.is_one_task
    if is_plain(method) and has_one_target:  # The learner is spared the other tasks.
        listing = Listing(family.family, (tuple(family.family.top.tolist()),))
        teaching = teaching._replace(listing=listing, own_thresholds=(math.nan,))
        return teaching, plan_for((family.final,), budget)

    needs_errors = Teacher(family.family, method).needs_value_errors
    if needs_errors:
        seeds = (level_seeds(task.domain, evaluation=False) for task in family.tasks)
        teaching = teaching._replace(levels=min(map(len, seeds)))
    plan = plan_for(family.tasks, budget, value_errors=needs_errors)
    plan = dataclasses.replace(plan, task_inputs=TaskInputs.of(teaching.listing))
    if not has_one_target:
        plan = dataclasses.replace(plan, draw_target=family.listing.target_values)
    return teaching, plan
