"""An experiment as `jaxcur train` runs it: its budget, and its plan under each teacher."""

import dataclasses
import functools
import math

from jaxcur.errors import InputError
from jaxcur.experiments.experiment import Experiment
from jaxcur.experiments.families import TaskFamily
from jaxcur.experiments.levels import with_built_in_family
from jaxcur.learners.plan import Evaluation, Plan
from jaxcur.search.stage import AUTO_TEACHER
from jaxcur.teachers.kinds import MakeMethod
from jaxcur.teachers.teacher import Teacher

_EPISODES, _UPDATES_BETWEEN_EVALUATIONS, _GROWTH = 20, 4, 0.05


def for_teaching(experiment: Experiment) -> Experiment:
    """Returns it with a family and `total_steps`, and refuses one that no teacher can train."""
    if experiment.finals[1:]:
        raise InputError("train takes one final task; choose it with --final")
    if AUTO_TEACHER in experiment.by_name:
        raise InputError(f"a task is named {AUTO_TEACHER}; rename it")
    experiment = with_built_in_family(experiment)
    if not experiment.total_steps:
        tasks = experiment.family.tasks[-1:] if experiment.has_variants else experiment.family.tasks
        total = sum(task.steps or task.episodes * task.max_steps for task in tasks)
        experiment = experiment.replace(total_steps=total)
    try:
        experiment.plan(AUTO_TEACHER)
    except InputError as error:
        raise InputError(str(error).removeprefix(f"stage {AUTO_TEACHER!r}: ")) from None
    return experiment


def check_method(experiment: Experiment, method: str | MakeMethod) -> None:
    teacher = Teacher(experiment.family.family, method)
    teacher.state()  # It has to fit in a checkpoint.
    if teacher.needs_value_errors and not experiment.planner.learner.has_value_errors:
        raise InputError(
            f'the teacher {teacher.name} needs value errors, which only kind = "ppo" reports'
        )


def budget_of(experiment: Experiment) -> int:
    """A learner takes its steps in whole rollouts."""
    total = experiment.total_steps or 0
    return total - total % experiment.planner.learner.rollout_steps


@functools.lru_cache(maxsize=1)
def drawn_family(experiment: Experiment) -> TaskFamily:
    return experiment.family.drawn()


def teaching_plan(experiment: Experiment, method: str | MakeMethod) -> Plan:
    """Nothing in it but its end depends on the budget, so that a larger one extends a run."""
    plan = experiment.plan(AUTO_TEACHER)
    learner = experiment.planner.learner
    metrics = experiment.metrics
    assert plan.teaching and plan.final_evaluation
    family, total, final = drawn_family(experiment), budget_of(experiment), plan.tasks[-1]
    chosen = slice(-1, None) if method == "none" else slice(None)
    teaching = dataclasses.replace(
        plan.teaching, family=family.family, places=family.places[chosen], method=method
    )
    if Teacher(family.family, method).needs_value_errors:
        counts = [
            len(task.traits.level_seeds[0]) if task.traits.level_seeds else 0
            for task in family.tasks
        ]
        teaching = dataclasses.replace(teaching, value_errors=True, levels=min(counts))
    episodes = plan.final_evaluation.episodes
    if "evaluation_episodes" not in metrics.model_fields_set and episodes > 1:
        episodes = _EPISODES
    # By default evaluations are far enough apart to cost no more than the learning does.
    updates = max(
        _UPDATES_BETWEEN_EVALUATIONS, math.ceil(episodes * final.max_steps / teaching.every)
    )
    every = metrics.evaluate_steps or updates * teaching.every
    evaluation = dataclasses.replace(
        plan.final_evaluation,
        total_steps=total,
        every=learner.rollout_steps * math.ceil(every / learner.rollout_steps),
        episodes=episodes,
        growth=0 if metrics.evaluate_steps else _GROWTH,
    )
    return dataclasses.replace(
        plan,
        tasks=family.tasks[chosen],
        length=total,
        evaluation=Evaluation(total, episodes),
        final_evaluation=evaluation,
        teaching=teaching,
    )
