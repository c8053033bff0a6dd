"""Trains on one curriculum and then on the final task, and shows every metric."""

from pathlib import Path

from absl import flags

import jaxcur
from jaxcur.cli import common
from jaxcur.curricula.stage import Curriculum, describe
from jaxcur.errors import InputError

ARGUMENT, COUNT = "EXPERIMENT", 1


def define(options: flags.FlagValues) -> None:
    flags.DEFINE_string(
        "curriculum", None, "Source tasks in order, with commas. By default, none.", options
    )
    text = "A PNG, PDF or SVG file for the greedy path on the map, with and without the curriculum."
    flags.DEFINE_string("draw", None, text, options)
    common.define(options, *common.TRAINING_FLAGS, "json")


def run(options: flags.FlagValues, arguments: list[str]) -> None:
    experiment = common.load(options, arguments[0])
    curriculum = experiment.curriculum(common.comma_list(options.curriculum or ""))
    if options.draw:
        _draw(experiment, curriculum, Path(options.draw))
    with (
        common.training(options, 1) as settings,
        jaxcur.Evaluator(experiment, **settings) as evaluator,
    ):
        (result,) = evaluator.evaluate([curriculum])
    if not options.json:
        return _show(result, experiment)
    common.print_json(
        {
            "curriculum": curriculum,
            "metrics": result.metrics,
            "reached_threshold": result.reached_threshold,
            "diverged": result.diverged,
            "returns": result.returns,
            "actions": result.actions,
            "evaluations": result.evaluations,
        }
    )


def _show(result: "jaxcur.Result", experiment: "jaxcur.Experiment") -> None:
    from jaxcur.report.output import plain, with_interval
    from jaxcur.results.statistics import mean_and_interval

    outline = experiment.outline
    print(f"Curriculum: {describe(result.curriculum)}")
    print(f"Final task: {outline.final}, {outline.trials} trials\n")
    if result.diverged:
        return print(f"The weights diverged in {result.diverged} trials. Lower alpha.")
    rows = [
        [name, f"needs {outline.missing[name]} under [metrics]"]
        if name in outline.missing
        else [name, with_interval(*mean_and_interval(result.per_trial[name]))]
        for name in result.metrics
    ]
    print(plain(["Metric", "Mean [95% interval]"], rows))
    if caveat := common.goal_caveat(experiment):
        print("\n" + caveat)
    elif "time_to_threshold" not in outline.missing:
        print(f"\n{result.reached_threshold} of {outline.trials} trials reached the threshold.")


def _draw(experiment: "jaxcur.Experiment", curriculum: Curriculum, path: Path) -> None:
    from jaxcur.report.maps import GreedyPath, path_figure
    from jaxcur.report.output import output_folder
    from jaxcur.report.style import save_as
    from jaxcur.studies.paths import greedy_paths

    if path.suffix.lower() not in (".png", ".pdf", ".svg"):
        raise InputError(f"draw: {path} should end in .png, .pdf or .svg")
    output_folder(path.parent)
    paths: dict[str, GreedyPath] = {}
    for chosen in dict.fromkeys([(), curriculum]):
        label = "With the curriculum" if chosen else "No curriculum"
        before, after = greedy_paths(experiment, chosen)
        paths |= {
            f"{label}, before the final task": before,
            f"{label}, after the final task": after,
        }
    save_as(path_figure(experiment.by_name[experiment.final], paths), path)
