"""Refuses settings without effect, and warns of results that are true but may surprise."""

import math
from collections.abc import Sequence

from jaxcur.envs.built_in import LibraryDomain
from jaxcur.envs.maps import GridMap
from jaxcur.envs.return_bounds import best_possible, goal_out_of_reach, steps_to_goal
from jaxcur.envs.task import Task
from jaxcur.errors import InputError, located, warn
from jaxcur.experiments.settings import MetricSettings, return_scale
from jaxcur.learners.kinds import DEFAULT_KIND
from jaxcur.tasks.target import reaches
from jaxcur.teachers.scores import score_function
from jaxcur.validation import Schema


def check_task(task: Task) -> None:
    """Refuses a task's settings that have no effect, and warns if its goal is out of reach."""
    name = f"task {task.name!r}"
    if isinstance(task.domain, LibraryDomain):
        with located(name):
            doubts = task.domain.review()
        for doubt in doubts:
            warn(f"{name}: {doubt}")
    if steps_to_goal(task) == math.inf:
        if isinstance(task.domain, GridMap):
            raise InputError(f"{name}: the goal cannot be reached from the start")
        warn(f"{name}: the goal cannot be reached from the start")
    elif goal_out_of_reach(task):
        warn(
            f"{name}: the goal is {steps_to_goal(task)} steps away, beyond max_steps = "
            f"{task.max_steps}, so no agent can reach it"
        )
    elif task.until is not None:
        _check_reachable(task, task.until, "until", "lower it, or raise max_steps")


def check_final(task: Task, metrics: MetricSettings) -> None:
    """Checks what concerns only a final task: its `until`, and the threshold."""
    name = f"task {task.name!r}"
    if task.until is not None and task.episodes:
        raise InputError(
            f"{name}: until has no effect on a final task in episodes; give steps in place of "
            "episodes, or remove until"
        )
    if goal_out_of_reach(task):
        return
    if metrics.threshold is not None:
        _check_reachable(task, metrics.threshold, "the threshold", "lower it, or raise max_steps")


def check_metrics(metrics: MetricSettings, tasks: Sequence[Task], finals: Sequence[Task]) -> None:
    """Refuses settings under `[metrics]` that have no effect, or that contradict each other."""
    with located("metrics"):
        score_function(metrics.success)
    if all(task.steps for task in tasks):
        for key in sorted(metrics.model_fields_set & {"evaluate_every", "jumpstart_episodes"}):
            raise InputError(
                f"metrics: {key} counts episodes, and every task has steps; the steps between "
                "evaluations are evaluate_steps"
            )
    if metrics.regret_floor is None and metrics.regret_target is None:
        return
    for final in finals:
        floor, target = return_scale(final, metrics)
        if floor > target and metrics.regret_floor is not None:
            raise InputError(
                f"metrics: regret_floor, {floor:g}, is above the target, {target:g}; lower "
                "regret_floor, or raise regret_target"
            )
        if floor > target:
            warn(
                f"metrics: regret_target, {target:g}, is below the worst return, {floor:g}, so "
                "regret has no scale"
            )


def _check_reachable(task: Task, level: float, what: str, advice: str) -> None:
    best = best_possible(task)
    if best is not None and not reaches(best, level):
        warn(
            f"task {task.name!r}: {what} is {level:g}, and no policy's mean return is above "
            f"{best:.3g}, so only luck can reach it; {advice}"
        )


def check_agent(agent: Schema, transfer: str, tasks: Sequence[Task]) -> None:
    """Refuses a transfer rule or a setting under `[agent]` that can have no effect."""
    settings = dict(agent)
    if transfer != "subset" and settings["kind"] != DEFAULT_KIND:
        raise InputError(
            f"transfer = {transfer!r} is a setting of Sarsa(λ), and has no effect with "
            f"{settings['kind']!r}; remove it"
        )
    is_built_in = ":" not in settings["kind"]
    has_cells = any(task.spec.observes == "cells" for task in tasks)
    if is_built_in and settings.get("colours") and not has_cells:
        raise InputError('agent: colours has no effect without domain = "minigrid"')
