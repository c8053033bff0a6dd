"""Measures the episodes or steps that each task needs to converge without a curriculum.

A task has converged when 90% of the trials end with a greedy return close to the optimal one.
Where that is unknown, the mean must come close to the mean after --max_episodes.
"""

from absl import flags

import jaxcur
from jaxcur.cli import common, search_options

ARGUMENT, COUNT = "EXPERIMENT", 1


def define(options: flags.FlagValues) -> None:
    text = "The most episodes to try."
    flags.DEFINE_integer("max_episodes", 1000, text, lower_bound=1, flag_values=options)
    text = "How close is close, as a share of the optimal return's size."
    flags.DEFINE_float("tolerance", 0.2, text, flag_values=options)
    text = "The most steps to try, in a task that has steps. By default, three times its own."
    flags.DEFINE_integer("most_steps", None, text, lower_bound=1, flag_values=options)
    text = "Trials of each length. By default 100, or fewer for a deep learner."
    flags.DEFINE_integer("trials", None, text, flag_values=options)
    common.define(options, "seed", "json")


def run(options: flags.FlagValues, arguments: list[str]) -> None:
    from jaxcur.search.studies.calibration import alone, calibrate, calibrate_steps
    from jaxcur.search.studies.estimate import announce
    from jaxcur.search.studies.held_out import default_trials
    from jaxcur.text import plain, precise

    experiment = search_options.load_for_search(options, arguments[0]).experiment
    found = {}
    experiment = experiment.replace(trials=options.trials or default_trials(experiment))
    most = {
        task: options.most_steps or 3 * task.steps if task.steps else options.max_episodes
        for task in experiment.tasks
    }
    with common.results_only(), search_options.progress_bar(len(most), "tasks") as bar:
        for task, length in most.items():
            if not task.steps:
                found[task] = calibrate(experiment, task, most=length, tolerance=options.tolerance)
                bar(1)
                continue
            evaluator = jaxcur.Evaluator(alone(experiment, task.lasting(length)), progress=bar)
            if not any(earlier.steps for earlier in found):
                announce(evaluator, steps=experiment.trials * sum(most[t] for t in most if t.steps))
            found[task] = calibrate_steps(evaluator, tolerance=options.tolerance)
    if options.json:
        return common.print_json({"tasks": {task.name: c._asdict() for task, c in found.items()}})
    rows = []
    for task, (episodes, goal, mean, diverged, steps) in found.items():
        needed = (
            f"over {most[task]}" if episodes is None and steps is None else str(episodes or steps)
        )
        needed = f"{diverged} trials diverged" if diverged else needed
        rows.append([task.name, str(task.length), needed, precise(goal), precise(mean)])
    units = " or ".join(sorted({task.unit for task in found})).capitalize()
    print(plain(["Task", f"{units} in the file", "Needed", "Return to reach", "Mean return"], rows))
