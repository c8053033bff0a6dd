"""What a run of `jaxcur train` needs of an experiment, and the settings that its folder keeps."""

import dataclasses
import functools
import json
import math
from collections.abc import Mapping
from typing import Any

from jaxcur import limits
from jaxcur.envs.task import Task
from jaxcur.errors import InputError
from jaxcur.experiments.experiment import Experiment
from jaxcur.experiments.families import TEACHER_EPISODES, TEACHER_STEPS, TaskFamily
from jaxcur.experiments.identity import digest_by_name
from jaxcur.learners.plan import Plan
from jaxcur.teachers.kinds import MakeMethod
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
    confirming_episodes: int = 100


def for_training(experiment: Experiment) -> Experiment:
    """Returns it with a family and `total_steps`, and refuses one that no teacher can train."""
    if experiment.finals[1:]:
        raise InputError("train takes one final task; choose it with --final")
    if experiment.family.target.traits.minigrid_cells:
        from jaxcur.experiments.levels import with_built_in_family

        experiment = with_built_in_family(experiment)
    family = experiment.family
    if not (total := experiment.total_steps):
        tasks = [family.target] if experiment.has_variants else family.tasks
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
    teacher = Teacher(experiment.family.family, method)
    teacher.state()  # It has to fit in a checkpoint.
    if teacher.needs_value_errors and not experiment.base_learner.has_value_errors:
        raise InputError(
            f'the teacher {teacher.name} needs value errors, which only kind = "ppo" reports'
        )


def budget_of(experiment: Experiment) -> int:
    """A learner takes its steps in whole rollouts."""
    total = experiment.total_steps or 0
    return total - total % experiment.base_learner.rollout_steps


@functools.lru_cache(maxsize=1)
def drawn_family(experiment: Experiment) -> TaskFamily:
    return experiment.family.drawn()


def teacher_and_plan(
    experiment: Experiment, method: str | MakeMethod, loop: LoopSettings
) -> tuple[SamplerSettings, Plan]:
    family, intervals = drawn_family(experiment), (loop.teacher_steps, loop.teacher_episodes)
    sampler = family.sampler_settings(
        method, experiment.base_learner, experiment.metrics, *intervals
    )
    tasks, needs_errors = family.tasks, Teacher(family.family, method).needs_value_errors
    if method == "none":  # The learner is spared the other tasks.
        places = tuple(map(tuple, family.family.target.places.tolist()))
        tasks, sampler = (family.target,), sampler._replace(places=places)
    if needs_errors:
        seeds = (task.traits.level_seeds for task in tasks)
        sampler = sampler._replace(levels=min(len(each[0]) if each else 0 for each in seeds))
    return sampler, plan_for(tasks, budget_of(experiment), value_errors=needs_errors)


def resolved_settings(
    experiment: Experiment, loop: LoopSettings
) -> tuple[dict[str, Any], list[str]]:
    """Returns every setting as JSON, by a name such as "agent.gamma", and those that were given."""
    metrics, threshold = experiment.metrics, experiment.goals.threshold
    own = experiment.base_learner.resolved_settings()
    agent: Any = experiment.active_learner.settings if own else experiment.agent
    if experiment.learner and not own:  # The table has no effect.
        agent = None
    tables = {
        "agent": own or (agent.model_dump(by_alias=True) if agent else {"kind": "own"}),
        "metrics": {
            **metrics.model_dump(include={"evaluate_steps", "success"}),
            "evaluation_episodes": metrics.model_dump(exclude_unset=True).get(
                "evaluation_episodes"
            ),
            "threshold": None if math.isnan(threshold) else threshold,
        },
        "loop": dataclasses.asdict(loop),
    }
    given = {"agent": agent, "metrics": metrics}
    chosen = [
        f"{table}.{key}"
        for table, each in given.items()
        for key, value in (
            each.model_dump(by_alias=True, exclude_unset=True) if each else {}
        ).items()
        if key in tables[table] and value is not None
    ]
    flat = {f"{table}.{key}": value for table, own in tables.items() for key, value in own.items()}
    flat |= {"seed": experiment.seed, "transfer": experiment.transfer}
    return json.loads(json.dumps(flat, default=digest_by_name)), ["seed", "transfer", *chosen]


def with_settings(
    experiment: Experiment, loop: LoopSettings, changes: Mapping[str, Any]
) -> tuple[Experiment, LoopSettings]:
    """Takes other values for some of `resolved_settings`."""
    agent, metrics, own = (
        {name.partition(".")[2]: v for name, v in changes.items() if name.startswith(table)}
        for table in ("agent.", "metrics.", "loop.")
    )
    if agent and experiment.learner:
        experiment = experiment.replace(learner=experiment.base_learner.with_settings(agent))
    elif agent:
        experiment = experiment.updated(agent=agent)
    experiment = experiment.updated(metrics=metrics) if metrics else experiment
    return experiment, dataclasses.replace(loop, **own)
