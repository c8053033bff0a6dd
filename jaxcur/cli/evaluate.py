"""Trains on one curriculum and then on the final task, and shows every metric."""

import math
from pathlib import Path
from typing import TYPE_CHECKING

from absl import flags

import jaxcur
from jaxcur.cli import common, search_options
from jaxcur.errors import InputError
from jaxcur.search.space import Curriculum, describe

if TYPE_CHECKING:
    from jaxcur.search.planning import Planner

ARGUMENT, COUNT = "EXPERIMENT", 1


def define(options: flags.FlagValues) -> None:
    flags.DEFINE_string(
        "curriculum", None, "Stages in order, with commas. By default, none.", options
    )
    text = "A PNG, PDF or SVG file for the greedy path on the map, with and without the curriculum."
    flags.DEFINE_string("draw", None, text, options)
    text = "Another curriculum to compare with at equal total steps. It may be given many times."
    flags.DEFINE_multi_string("against", [], text, options)
    flags.DEFINE_integer("trial", 0, "The trial whose agent --save writes.", flag_values=options)
    shared = "baselines", "metric", "held_out_trials", "save", "csv"
    common.define(options, *shared, *search_options.TRAINING_FLAGS, "json")


def run(options: flags.FlagValues, arguments: list[str]) -> None:
    from jaxcur.search.studies.estimate import announce, trial_steps
    from jaxcur.search.studies.held_out import baseline_names, default_trials

    planner = search_options.load_for_search(options, arguments[0])
    experiment = planner.experiment
    baselines = baseline_names(options.baselines, experiment.has_variants)
    typed = options.curriculum or "", *options.against
    curriculum, *against = (planner.curriculum(common.comma_list(text)) for text in typed)
    search_options.check_csv(options.csv, bool(against or baselines))
    if options.save:
        search_options.check_save(experiment, options.save)
        if not 0 <= options.trial < experiment.trials:
            raise InputError(f"trial: should be from 0 to {experiment.trials - 1}")
    if options.draw:
        _draw(planner, curriculum, Path(options.draw))
    with (
        search_options.training(options, 1) as settings,
        jaxcur.Evaluator(experiment, **settings) as evaluator,
    ):
        steps, rivals = trial_steps(experiment, len(curriculum)), len(against) + len(baselines)
        held_out = (options.held_out_trials or default_trials(experiment)) * (rivals + bool(rivals))
        announce(
            evaluator, the_curriculum=experiment.trials * steps, held_out_trials=held_out * steps
        )
        if rivals:
            evaluator.weights(options.metric)
        (result,), comparison = evaluator.evaluate([curriculum]), None
        if options.save:
            evaluator.save_policy(curriculum, options.save, trial=options.trial)
        if rivals:
            comparison = jaxcur.compare_curricula(
                evaluator,
                curriculum,
                against=against,
                baselines=baselines,
                metric=options.metric,
                trials=options.held_out_trials,
            )
    if comparison and options.csv:
        comparison.trial_data().to_csv(options.csv)
    if not options.json:
        _show(result, planner)
        return print(f"\n{comparison}") if comparison else None
    common.print_json(
        {
            "device": evaluator.device,
            "curriculum": result.curriculum,
            "metrics": result.metrics,
            "reached_threshold": result.reached_threshold,
            "diverged": result.diverged,
            "returns": result.returns,
            "actions": result.actions,
            "evaluations": result.evaluations,
            "censored_time_to_threshold": result.per_trial["censored_time_to_threshold"].mean(),
            "stages": [stage._asdict() for stage in result.stages],
            **(search_options.comparison_record(comparison) if comparison else {}),
        }
    )


def _show(result: "jaxcur.Result", planner: "Planner") -> None:
    from jaxcur.search.report.text_tables import caveats, stage_grid
    from jaxcur.search.studies.held_out import metric_bounds
    from jaxcur.stats import mean_and_interval
    from jaxcur.text import plain, with_interval

    info = planner.info
    print(f"Curriculum: {describe(result.curriculum)}")
    print(f"Final task: {', '.join(info.finals)}, {info.trials} trials\n")
    if result.diverged:
        return print(f"The weights diverged in {result.diverged} trials. Lower the step size.")
    names = list(result.metrics)
    if result.metrics["time_to_threshold"] == -math.inf:
        names.append("censored_time_to_threshold")

    def shown(name: str) -> str:
        bounds = metric_bounds(planner, {name: 1}, result.curriculum)
        return with_interval(*mean_and_interval(result.per_trial[name], bounds))

    rows = [
        [name, f"needs {info.missing[name]} under [metrics]"]
        if name in info.missing
        else [name, shown(name)]
        for name in names
    ]
    stages = stage_grid(result, planner)
    print(
        f"{plain(['Metric', 'Mean [95% interval]'], rows)}\n\n{plain(stages.header, stages.rows)}"
    )
    notes, goal_out_of_reach = caveats(planner)
    for caveat in notes:
        print(f"\n{caveat}")
    if "time_to_threshold" not in info.missing and not goal_out_of_reach:
        print(f"\n{result.reached_threshold} of {info.trials} trials reached the threshold.")


def _draw(planner: "Planner", curriculum: Curriculum, path: Path) -> None:
    from jaxcur.files import output_folder
    from jaxcur.plotting import save_as
    from jaxcur.search.report.task_drawings import GreedyPath, path_figure
    from jaxcur.search.studies.transfer_effects import greedy_paths

    if path.suffix.lower() not in (".png", ".pdf", ".svg"):
        raise InputError(f"draw: {path} should end in .png, .pdf or .svg")
    output_folder(path.parent)
    paths: dict[str, GreedyPath] = {}
    for chosen in dict.fromkeys([(), curriculum]):
        label = "With the curriculum" if chosen else "No curriculum"
        before, after = greedy_paths(planner, chosen)
        paths |= {
            f"{label}, before the final task": before,
            f"{label}, after the final task": after,
        }
    final = planner.experiment.by_name[planner.info.final]
    save_as(path_figure(final, paths), path)
