"""Turns an experiment's settings into a plan for each stage, and goals for each final task."""

import dataclasses
import math
from typing import TYPE_CHECKING

import numpy as np

from jaxcur import limits
from jaxcur.curricula.stage import JUMPSTART, TEACHER, UNIFORM, uncut
from jaxcur.domains import traits
from jaxcur.domains.task import Task
from jaxcur.errors import InputError, located
from jaxcur.learners.plan import PhasedPlan, Plan, Watch
from jaxcur.learners.sarsa.settings import before_epsilon_falls
from jaxcur.learners.session import PausingLearner
from jaxcur.results.metrics import Goals

if TYPE_CHECKING:
    from jaxcur.experiments.experiment import Experiment

_PHASES, _PHASES_OF_A_TOTAL, _FEWEST_PHASES = 20, 40, 4


def cut_plan(experiment: "Experiment", final: str, cut: str) -> Plan | PhasedPlan | None:
    """Returns a plan for the start of a final task, where that is the same as in the whole."""
    plan, learner = experiment.plan(final), experiment.active_learner
    if experiment.total_steps or not isinstance(learner, PausingLearner):
        return None
    if isinstance(plan, PhasedPlan):
        quarter = plan.length // 4 // plan.every * plan.every
        length = 0 if cut == JUMPSTART else quarter
        return dataclasses.replace(plan, length=length) if length or cut == JUMPSTART else None
    wanted = experiment.metrics.jumpstart_episodes if cut == JUMPSTART else plan.episodes // 4
    episodes = learner.episodes_that_begin_alike(wanted)
    return (
        dataclasses.replace(plan, episodes=episodes)
        if episodes and episodes < plan.episodes
        else None
    )


def jumpstart_steps(experiment: "Experiment") -> tuple[int, ...]:
    """Returns the most steps that `cut_plan` takes in each final task, for a built-in learner."""
    if experiment.learner or experiment.total_steps or ":" in experiment.agent.kind:
        return ()
    episodes = before_epsilon_falls(experiment.metrics.jumpstart_episodes)
    finals = (experiment.by_name[name] for name in experiment.finals)
    return tuple(0 if task.steps else episodes * task.max_steps for task in finals)


def plan_for(experiment: "Experiment", name: str) -> Plan | PhasedPlan:
    if (final := uncut(name)) != name:
        return cut_plan(experiment, final, name.removeprefix(final)) or experiment.plan(final)
    stage, learner = experiment.curricula.stage(name), experiment.active_learner
    tasks, is_final = experiment.tasks_of(name), name in experiment.finals
    promotes = tasks[0].until is not None and not is_final
    with located(f"{'task' if name in experiment.by_name else 'stage'} {name!r}"):
        plan: Plan | PhasedPlan
        if not (experiment.total_steps or tasks[0].steps or promotes or len(tasks) > 1):
            plan = Plan(
                episodes=max(1, round(stage.share * tasks[0].episodes)),
                evaluation=experiment.evaluation if is_final else None,
                keep_agents=not is_final,
            )
        elif isinstance(learner, PausingLearner):
            plan = _phased(experiment, name, learner)
        else:
            raise InputError(
                "steps, until, total_steps and mixtures need a learner that jaxcur can pause: a "
                "built-in one, or your own in JaxLearner or PythonLearner"
            )
        if isinstance(learner, PausingLearner):
            learner.check_plan(plan, tasks[0])
    return plan


def _phased(experiment: "Experiment", name: str, learner: PausingLearner) -> PhasedPlan:
    tasks, total, is_final = (
        experiment.tasks_of(name),
        experiment.total_steps,
        name in experiment.finals,
    )
    watched = tasks if is_final else tuple(experiment.by_name[f] for f in experiment.finals)
    episodes = _episodes(experiment, tasks, learner)
    common = PhasedPlan(
        tasks=tasks,
        length=total or 0,
        in_steps=True,
        every=total or 0,
        evaluation_episodes=episodes,
        until=None,
        watch=dataclasses.replace(_watch(experiment, learner), tasks=watched) if total else None,
        keep_agents=not is_final,
    )
    if name in (UNIFORM, TEACHER) and not total:
        raise InputError("this baseline needs total_steps")
    if name == TEACHER and total:
        return dataclasses.replace(common, teacher=True, every=-(-total // _PHASES))
    if total and (is_final or name == UNIFORM):
        return common
    if len({task.unit for task in tasks}) > 1:
        raise InputError("a mixture's tasks should all have steps, or all episodes")
    own, untils = sum(task.length for task in tasks), [task.until for task in tasks]
    until = None if None in untils else float(np.mean(np.array(untils)))
    if tasks[0].steps:
        every = _interval(experiment, own, _PHASES, episodes * sum(t.max_steps for t in tasks))
    else:
        every = limits.TRIAL_EPISODES if until is None else experiment.metrics.evaluate_every
    length = max(1, round(experiment.curricula.stage(name).share * own))
    limits.enforce(length + (total or 0), limits.TASK_STEPS, tasks[0].unit, "use fewer")
    in_steps = bool(tasks[0].steps)
    return dataclasses.replace(common, length=length, in_steps=in_steps, every=every, until=until)


def _watch(experiment: "Experiment", learner: PausingLearner) -> Watch:
    finals, total = tuple(experiment.by_name[f] for f in experiment.finals), experiment.total_steps
    assert total
    episodes = _episodes(experiment, finals, learner)
    cost = episodes * max(task.max_steps for task in finals)
    every = _interval(experiment, total, _PHASES_OF_A_TOTAL, cost)
    return Watch(tasks=finals, total_steps=total, every=every, episodes=episodes)


def _episodes(experiment: "Experiment", tasks: tuple[Task, ...], learner: PausingLearner) -> int:
    if "evaluation_episodes" in experiment.metrics.model_fields_set:
        return experiment.metrics.evaluation_episodes
    return max(map(learner.evaluation_episodes, tasks))


def _interval(experiment: "Experiment", steps: int, phases: int, cost: int) -> int:
    """By default, a phase whose episodes all time out takes no more steps than learning does."""
    by_default = min(max(-(-steps // phases), cost), -(-steps // _FEWEST_PHASES))
    every = experiment.metrics.evaluate_steps or by_default
    limits.enforce(steps // every, limits.PHASES, "evaluation phases", "raise evaluate_steps")
    return every


def goals_for(experiment: "Experiment", task: Task) -> Goals:
    given, in_phases = experiment.metrics, bool(task.steps or experiment.total_steps)
    floor, target = return_scale(experiment, task)
    solved = task.until if task.steps else None, traits.solved_at(task.domain), target
    threshold = _first(given.threshold, *solved)
    if floor > target:
        floor = math.nan  # Regret would change its sign.
    elif in_phases and math.isnan(target - floor):
        target = _first(target, 0)  # Any scale ranks curricula alike.
        floor = target - 1
    counts = (1, 1) if in_phases else (given.jumpstart_episodes, given.evaluate_every)
    return Goals(counts[0], counts[1], target, floor, threshold)


def return_scale(experiment: "Experiment", task: Task) -> tuple[float, float]:
    """Returns the floor and the target of regret, or NaN."""
    given, (worst, best) = experiment.metrics, traits.return_range(task.domain)
    floor, target = _first(given.regret_floor, worst), _first(given.regret_target, best)
    return (
        _first(task.worst_return) if math.isnan(floor) else floor,
        _first(task.optimal_return) if math.isnan(target) else target,
    )


def _first(*values: float | None) -> float:
    return next(
        (value for value in values if value is not None and not math.isnan(value)), math.nan
    )
