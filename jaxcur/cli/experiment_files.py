"""`jaxcur init`, `check` and `calibrate`, which help to write an experiment file."""

from pathlib import Path
from typing import TYPE_CHECKING

from absl import flags

import jaxcur
from jaxcur.cli import common, search_options
from jaxcur.cli.command import Command, Notices
from jaxcur.errors import InputError, located, warn
from jaxcur.experiments.names import FAMILY_STARTER, STARTER
from jaxcur.files import write_text

if TYPE_CHECKING:
    from jaxcur.search.planning import Planner


def _define_init(options: flags.FlagValues) -> None:
    flags.DEFINE_boolean(
        "family",
        False,
        "Writes one final task with easier variants, for `jaxcur train`. By default, the file has "
        "several separate tasks, for `jaxcur search`.",
        flag_values=options,
    )


def _init(options: flags.FlagValues, arguments: list[str], notices: Notices) -> None:
    path = Path(arguments[0] if arguments else "experiment.toml")
    if path.exists():
        raise InputError(f"cannot write to {path}: it exists; name a new file")
    write_text(path, (FAMILY_STARTER if options.family else STARTER).read_text(encoding="utf-8"))
    print(f"Wrote {path}. Edit it, and then run: jaxcur check {path}")


_INIT_HELP = """\
Writes a commented experiment file for you to edit.

examples:
  jaxcur init
  jaxcur init mine.toml --family

An experiment file describes the tasks and the learner, in TOML. FILE is the file to write, by
default experiment.toml. The command never overwrites a file."""

INIT = Command(
    description=_INIT_HELP,
    argument="FILE",
    how_many="?",
    define=_define_init,
    run=_init,
)


def _define_check(options: flags.FlagValues) -> None:
    common.define(options, *common.EXPERIMENT_FLAGS)


def _check(options: flags.FlagValues, arguments: list[str], notices: Notices) -> None:
    from jaxcur.envs.capabilities import PythonEnvironment
    from jaxcur.learners.kinds import KINDS
    from jaxcur.search.report.text_tables import caveats

    planner = search_options.load_for_search(options, arguments[0])
    experiment = planner.experiment
    # Of a family's many variants, the easiest stands for the rest.
    tasks = [task for index, task in enumerate(experiment.tasks) if not (index and task.place)]
    for task in tasks:
        is_built_in = type(task.domain).__module__.startswith("jaxcur.")
        if not is_built_in and (
            experiment.agent.kind in KINDS or isinstance(task.domain, jaxcur.Domain)
        ):
            with located(f"{arguments[0]}: task {task.name!r}"):
                jaxcur.check_domain(task.domain)
        fault = task.domain.fault if isinstance(task.domain, PythonEnvironment) else ""
        if fault and experiment.agent.kind not in KINDS:  # A built-in learner has refused it.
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
    """Returns why the experiment is only for `jaxcur train`, or "" if a search can use it.

    Raises:
      InputError: If the learner refuses the tasks under a teacher too.
    """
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
    passed_axes = {parameter.axis for parameter in parameters}
    size = family.summary if passed_axes else f"{len(tasks):,} tasks"
    order = ". From the easiest value to its own" if family.is_ordered.any() else ""
    lines = [f"Its family has {size}{order}:"]
    for index, (name, axis) in enumerate(family.axes.items()):
        if isinstance(axis, Scatter):
            low, high = axis.spread.labels(np.array([0.0, len(axis.spread) - 1]))
            values = f"the width 0 to 1, at which each element is drawn from {low} to {high}"
        elif index in passed_axes and not isinstance(axis, Discrete):
            values = " to ".join(axis.labels(np.array([0.0, len(axis) - 1])))
        else:
            values = ", ".join(family.labels(name))
        if not axis.is_ordered:
            values += ", all of them in the target"
        lines.append(f"{name}: {values}")
    if experiment.family.note:
        lines.append(experiment.family.note)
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
    if task.name in experiment.finals:
        role = "final"
    elif task.name in experiment.test:
        role = "test"
    else:
        role = "source"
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
        lines.append(f"compiled as: {_compiled_as(task)}")
    optimal = task.optimal_return
    lines.append(f"optimal return: {'unknown' if optimal is None else precise(optimal)}")
    if goal_out_of_reach(task):
        lines.append(f"warning: the goal is {steps_to_goal(task)} steps away, beyond max_steps")
    if task.name in experiment.sources:
        pairs = [(task.name, name) for name in experiment.by_name if name != task.name]
        targets = [pair[1] for pair in pairs if experiment.base_learner.remembered(pair) == pair]
        lines.append(f"transfers to: {', '.join(targets) or 'nothing'}")
    print("\n  ".join(lines) + "\n")


def _compiled_as(task: "jaxcur.Task") -> str:
    """Says whether Sarsa's loop in the task compiles to one kernel, and if not, why."""
    from jaxcur.learners.sarsa.worlds import why_not_one_kernel
    from jaxcur.xla.kernel import attribute_works

    if not attribute_works():
        return "separate operations"
    reason = None if task.transitions else why_not_one_kernel(task)
    return f"separate operations, many times slower, since {reason}" if reason else "one kernel"


def _show_costs(planner: "Planner") -> None:
    """Prints how many curricula each search tries, and how long that may take."""
    from jaxcur.search.algorithms.paper import count_tried
    from jaxcur.search.studies.estimate import seconds_per_curriculum
    from jaxcur.text import plain

    counts = {
        "greedy, depth": count_tried(planner.space, 1),
        "parallel": count_tried(planner.space),
        "exhaust": planner.space.size,
    }
    seconds = seconds_per_curriculum(planner)
    rows = [
        [name, f"{count:,}", f"{count * seconds:,.1f}"]
        if count < 10**12
        else [name, "over 10^12", "-"]
        for name, count in counts.items()
    ]
    print(plain(["Search", "Curricula, at most", "Estimated seconds on one core"], rows))


_CHECK_HELP = """\
Checks an experiment for mistakes, and shows its tasks and how long a search would take.

examples:
  jaxcur check experiment.toml
  jaxcur check DoorKey-8x8

EXPERIMENT is a TOML file that describes the tasks and the learner, the name of a bundled
experiment, or an environment's id. If the final task has easier variants, the command lists
them. If the experiment names an environment or a learner of your own, the command runs that
code to test it."""

CHECK = Command(
    description=_CHECK_HELP,
    argument="EXPERIMENT",
    how_many=1,
    define=_define_check,
    run=_check,
)


def _define_calibrate(options: flags.FlagValues) -> None:
    flags.DEFINE_integer(
        "max_episodes",
        1000,
        "The most episodes to try, in a task whose length is in episodes.",
        lower_bound=1,
        flag_values=options,
    )
    flags.DEFINE_float(
        "tolerance",
        0.2,
        "How far below the optimal return still counts as near, as a share of that return's "
        "absolute value.",
        flag_values=options,
    )
    flags.DEFINE_integer(
        "most_steps",
        None,
        "The most steps to try, in a task whose length is in steps. Default: three times the "
        "task's own steps.",
        lower_bound=1,
        flag_values=options,
    )
    flags.DEFINE_integer(
        "trials",
        None,
        "How many trials to train at each length. Default: 100, or 20 for PPO and 10 for "
        "Stable-Baselines3.",
        flag_values=options,
    )
    common.define(options, "seed", "json")


def _calibrate(options: flags.FlagValues, arguments: list[str], notices: Notices) -> None:
    from jaxcur.search.studies.calibration import alone, calibrate, calibrate_steps
    from jaxcur.search.studies.estimate import announce
    from jaxcur.search.studies.held_out import default_trials
    from jaxcur.text import plain, precise

    experiment = search_options.load_for_search(options, arguments[0]).experiment
    found = {}
    experiment = experiment.replace(trials=options.trials or default_trials(experiment))
    longest = {
        task: options.most_steps or 3 * task.steps if task.steps else options.max_episodes
        for task in experiment.tasks
    }
    with common.results_only(), search_options.progress_bar(notices, len(longest), "tasks") as bar:
        for task, length in longest.items():
            if not task.steps:
                found[task] = calibrate(experiment, task, most=length, tolerance=options.tolerance)
                bar(1)
                continue
            evaluator = jaxcur.Evaluator(alone(experiment, task.lasting(length)), progress=bar)
            if not any(earlier.steps for earlier in found):
                announce(
                    evaluator,
                    steps=experiment.trials * sum(longest[task] for task in longest if task.steps),
                )
            found[task] = calibrate_steps(evaluator, tolerance=options.tolerance)
    if options.json:
        return common.print_json(
            notices,
            {"tasks": {task.name: calibration._asdict() for task, calibration in found.items()}},
        )
    rows = []
    for task, (episodes, goal, mean, diverged, steps) in found.items():
        needed = (
            f"over {longest[task]}"
            if episodes is None and steps is None
            else str(episodes or steps)
        )
        needed = f"{diverged} trials diverged" if diverged else needed
        rows.append([task.name, str(task.length), needed, precise(goal), precise(mean)])
    units = " or ".join(sorted({task.unit for task in found})).capitalize()
    print(plain(["Task", f"{units} in the file", "Needed", "Return to reach", "Mean return"], rows))


_CALIBRATE_HELP = """\
Measures how long each task takes to learn from scratch, to help you set its length.

example:
  jaxcur calibrate experiment.toml --max_episodes=300

EXPERIMENT is a TOML file that describes the tasks and the learner, or the name of a bundled
experiment. `jaxcur init` writes such a file.

The command trains on each task alone, in several trials with different random numbers. A task
counts as learned when 90% of the trials end with a greedy return near the optimal return. If
the optimal return is unknown, the trials' mean must come near their mean after --max_episodes.
A task whose length is in steps is trained once, and counts as learned at the first evaluation
by which 90% of the trials have reached its `until`, or else that return."""

CALIBRATE = Command(
    description=_CALIBRATE_HELP,
    argument="EXPERIMENT",
    how_many=1,
    define=_define_calibrate,
    run=_calibrate,
)
