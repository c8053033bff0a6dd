"""Measures the episodes that each task needs to converge without a curriculum.

A task has converged when 90% of the trials end with a greedy return close to the optimal one.
Where that is unknown, the mean must come close to the mean after --max_episodes.
"""

from absl import flags

from jaxcur.cli import common

ARGUMENT, COUNT = "EXPERIMENT", 1


def define(options: flags.FlagValues) -> None:
    text = "The most episodes to try."
    flags.DEFINE_integer("max_episodes", 1000, text, lower_bound=1, flag_values=options)
    text = "How close is close, as a share of the optimal return's size."
    flags.DEFINE_float("tolerance", 0.2, text, flag_values=options)
    flags.DEFINE_integer("trials", 100, "Trials of each length.", flag_values=options)
    common.define(options, "seed", "json")


def run(options: flags.FlagValues, arguments: list[str]) -> None:
    from jaxcur.report.output import number, plain
    from jaxcur.studies.calibrate import calibrate

    experiment, found = common.load(options, arguments[0]), {}
    settings = {"most": options.max_episodes, "tolerance": options.tolerance}
    with common.results_only(), common.progress_bar(len(experiment.tasks), "tasks") as update:
        for task in experiment.tasks:
            found[task] = calibrate(experiment, task, **settings)
            update(1)
    if options.json:
        return common.print_json({"tasks": {task.name: c._asdict() for task, c in found.items()}})
    rows = [
        [
            task.name,
            str(task.episodes),
            f"{diverged} trials diverged"
            if diverged
            else str(episodes or f"over {options.max_episodes}"),
            number(goal),
            number(mean),
        ]
        for task, (episodes, goal, mean, diverged) in found.items()
    ]
    print(plain(["Task", "Episodes in the file", "Needed", "Return to reach", "Mean return"], rows))
