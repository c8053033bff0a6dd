"""Validates an experiment, and shows its tasks, its family, and what a search costs."""

from typing import TYPE_CHECKING

from absl import flags

import jaxcur
from jaxcur.cli import common, search_options
from jaxcur.errors import InputError, located, warn

if TYPE_CHECKING:
    from jaxcur.search.planning import Planner

ARGUMENT, COUNT = "EXPERIMENT", 1


def define(options: flags.FlagValues) -> None:
    common.define(options, *common.EXPERIMENT_FLAGS)


def run(options: flags.FlagValues, arguments: list[str]) -> None:
    from jaxcur.envs.capabilities import PythonEnvironment
    from jaxcur.learners.kinds import KINDS
    from jaxcur.search.report.text_tables import caveats

    planner = search_options.load_for_search(options, arguments[0])
    experiment = planner.experiment
    # Of a family's many variants, the easiest stands for the rest.
    tasks = [task for index, task in enumerate(experiment.tasks) if not (index and task.place)]
    for task in tasks:
        ours = type(task.domain).__module__.startswith("jaxcur.")
        if not ours and (experiment.agent.kind in KINDS or isinstance(task.domain, jaxcur.Domain)):
            with located(f"{arguments[0]}: task {task.name!r}"):
                jaxcur.check_domain(task.domain)
        fault = task.domain.fault if isinstance(task.domain, PythonEnvironment) else ""
        if fault and experiment.agent.kind not in KINDS:  # The others refuse it.
            warn(f"task {task.name!r}: {fault}")
    no_search = _why_no_search(experiment)
    if experiment.agent.kind not in KINDS and not no_search:
        with located(arguments[0]):
            jaxcur.check_learner(experiment)
    for task in (task for task in tasks if not task.place):
        _show_task(planner, task)
    if experiment.has_variants:
        _show_family(experiment)
    for metric, setting in planner.info.missing.items():
        print(f"Note: {metric} needs {setting} under [metrics].")
    for caveat in caveats(planner).notes:
        print(f"Note: {caveat}")
    if no_search:
        print(f"Note: this is for `jaxcur train` alone: {no_search}.")
    else:
        _show_costs(planner)
    print(f"\n{arguments[0]} is valid.")


def _why_no_search(experiment: "jaxcur.Experiment") -> str:
    """The learner checks the tasks. This raises its refusal unless a teacher can train them."""
    from jaxcur.training.settings import for_training

    try:
        jaxcur.Evaluator(experiment, workers=1).close()
    except InputError as refusal:
        if not (
            experiment.has_variants
            or hasattr(getattr(experiment.active_learner, "learner", None), "train_episodes")
        ):
            raise
        for_training(experiment)
        return str(refusal)
    return ""


def _show_family(experiment: "jaxcur.Experiment") -> None:
    import numpy as np

    from jaxcur.tasks.axes import Discrete, Scatter

    (family, _, parameters), tasks, _ = experiment.family
    passed = {each.axis for each in parameters}
    size = family.summary if passed else f"{len(tasks):,} tasks"
    order = ". From the easiest value to its own" * bool(family.is_ordered.any())
    lines = [f"Its family has {size}{order}:"]
    for index, (name, axis) in enumerate(family.axes.items()):
        if isinstance(axis, Scatter):
            low, high = axis.spread.labels(np.array([0.0, len(axis.spread) - 1]))
            values = f"the width 0 to 1, at which each element is drawn from {low} to {high}"
        elif index in passed and not isinstance(axis, Discrete):
            values = " to ".join(axis.labels(np.array([0.0, len(axis) - 1])))
        else:
            values = ", ".join(family.labels(name))
        lines.append(f"{name}: {values}" + ", all of them in the target" * (not axis.is_ordered))
    lines += filter(None, [experiment.family.note])
    if experiment.family.is_listed and not family.is_range.any():
        lines.append(
            f"In a search, each variant is a source task of {tasks[0].length:,} {tasks[0].unit}."
        )
    print("\n  ".join(lines) + "\n")


def _show_task(planner: "Planner", task: "jaxcur.Task") -> None:
    from jaxcur.envs.maps import GridMap, map_rows
    from jaxcur.envs.return_bounds import goal_out_of_reach, steps_to_goal
    from jaxcur.learners.features import inputs_of
    from jaxcur.text import precise

    experiment = planner.experiment
    role = (
        "final"
        if task.name in experiment.finals
        else "test"
        if task.name in experiment.test
        else "source"
    )
    length = f"{task.steps:,} steps, in episodes" if task.steps else f"{task.episodes} episodes"
    until = "" if task.until is None else f", until a return of {precise(task.until)}"
    lines = [f"{task.name}: {role} task, {length} of at most {task.max_steps} steps{until}"]
    if task.steps and task.name not in experiment.test and not experiment.total_steps:
        every, episodes = planner.plan(task.name).evaluation or (0, 0)
        lines.append(f"evaluation: {episodes} episodes every {every:,} steps")
    if isinstance(task.domain, GridMap):
        lines += map_rows(task.domain.grid)
    if isinstance(experiment.active_learner, jaxcur.Sarsa):
        inputs = list(inputs_of(task).values())
        variables = [f"{v.name} [{precise(v.low)}, {precise(v.high)}]" for v in inputs[:40]]
        lines.append(f"variables: {', '.join(variables)}{', …' if inputs[40:] else ''}")
        states = (
            f"{len(task.listing):,}" if task.listing else "continuous, random or too many to list"
        )
        lines.append(f"states: {states}; engine: {'tabulated' if task.transitions else 'direct'}")
        lines.append(f"compiled as: {_path(task)}")
    optimal = task.optimal_return
    lines.append(f"optimal return: {'unknown' if optimal is None else precise(optimal)}")
    if goal_out_of_reach(task):
        lines.append(f"warning: the goal is {steps_to_goal(task)} steps away, beyond max_steps")
    if task.name in experiment.sources:
        pairs = [(task.name, name) for name in experiment.by_name if name != task.name]
        targets = [pair[1] for pair in pairs if experiment.base_learner.remembered(pair) == pair]
        lines.append(f"transfers to: {', '.join(targets) or 'nothing'}")
    print("\n  ".join(lines) + "\n")


def _path(task: "jaxcur.Task") -> str:
    from jaxcur.learners.sarsa.direct import why_not_one_kernel
    from jaxcur.xla.kernel import attribute_works

    if not attribute_works():
        return "separate operations"
    reason = None if task.transitions else why_not_one_kernel(task)
    return f"separate operations, many times slower, since {reason}" if reason else "one kernel"


def _show_costs(planner: "Planner") -> None:
    from jaxcur.search.algorithms.paper import count_tried
    from jaxcur.search.studies.estimate import seconds_per_curriculum
    from jaxcur.text import plain

    counts = {
        "greedy, depth": count_tried(planner.space, 1),
        "parallel": count_tried(planner.space),
        "exhaust": planner.space.size,
    }
    each = seconds_per_curriculum(planner)
    rows = [
        [name, f"{count:,}", f"{count * each:,.1f}"]
        if count < 10**12
        else [name, "over 10^12", "-"]
        for name, count in counts.items()
    ]
    print(plain(["Search", "Curricula, at most", "Estimated seconds on one core"], rows))
