"""Finds the best curriculum for a metric, and scores it on held-out trials."""

from pathlib import Path
from typing import TYPE_CHECKING

from absl import flags

import jaxcur
from jaxcur.cli import common, notices, search_options
from jaxcur.search.algorithms.searches import ALGORITHMS, DEFAULT_BUDGET

if TYPE_CHECKING:
    from jaxcur.search.results.finding import Finding
    from jaxcur.search.results.held_out_scores import HeldOut

ARGUMENT, COUNT = "EXPERIMENT", 1


def define(options: flags.FlagValues) -> None:
    flags.DEFINE_string("algorithm", "parallel", f"One of {', '.join(ALGORITHMS)}.", options)
    text = "The parallel search's beam. By default, the number of source tasks."
    flags.DEFINE_integer("width", None, text, flag_values=options)
    text = (
        f"The most curricula to try. By default {DEFAULT_BUDGET}; the paper's searches have none."
    )
    flags.DEFINE_integer("budget", None, text, flag_values=options)
    text = "The learning steps after which the search ends. For auto, there is a default."
    flags.DEFINE_integer("step_budget", None, text, flag_values=options)
    text = "The time after which the search ends, with its best so far."
    flags.DEFINE_float("minutes", None, text, flag_values=options)
    text = "The fewest trials that auto asks for at once, by default 2. It changes the result."
    flags.DEFINE_integer("batch_size", None, text, flag_values=options)
    flags.DEFINE_integer("search_seed", 0, "Seeds the search's own choices.", flag_values=options)
    flags.DEFINE_boolean("race", False, "Races the finalists on more trials.", options)
    text = "A folder for report.html, which also has all baselines unless some are named."
    flags.DEFINE_string("report", None, text, options)
    common.define(
        options,
        "metric",
        "held_out_trials",
        "baselines",
        "save",
        "csv",
        *search_options.TRAINING_FLAGS,
        "json",
    )


def run(options: flags.FlagValues, arguments: list[str]) -> None:
    from jaxcur.files import output_folder

    experiment = search_options.load_for_search(options, arguments[0]).experiment
    compares = options.report and (options.held_out_trials is None or options.held_out_trials > 1)
    baselines = options.baselines or ("all" if compares else "")
    search_options.check_csv(options.csv, bool(baselines))
    if options.save:
        search_options.check_save(experiment, options.save)
    if options.report:
        output_folder(options.report)
    with (
        search_options.training(options, None) as settings,
        jaxcur.Evaluator(experiment, **settings) as evaluator,
    ):
        found = jaxcur.find_curriculum(
            evaluator,
            metric=options.metric,
            algorithm=options.algorithm,
            width=options.width,
            budget=options.budget,
            step_budget=options.step_budget,
            minutes=options.minutes,
            search_seed=options.search_seed,
            race=options.race,
            held_out_trials=options.held_out_trials,
            batch_size=options.batch_size,
            baselines=baselines,
            command=notices.typed,
        )
        if options.save:
            evaluator.save_policy(found.curriculum, options.save)
        found = found.reported(options.report) if options.report else found
    if found.baselines and options.csv:
        found.baselines.trial_data().to_csv(options.csv)
    page = options.report and Path(options.report, "report.html")
    if options.json:
        return common.print_json(_record(found) | {"device": evaluator.device})
    print(f"{found}\n\nThe report is {page}" if page else found)


def _record(found: "Finding") -> dict[str, object]:
    def held_out_record(held_out: "HeldOut | None") -> object:
        if not held_out:
            return None
        return vars(held_out) | {"within_noise": held_out.within_noise, "verdict": held_out.verdict}

    plain_keys = (
        "curriculum",
        "value",
        "baseline",
        "evaluations",
        "agents",
        "diverged",
        "tied",
        "metric",
        "runners_up",
        "search_steps",
        "run_steps",
    )
    held_out_keys = "held_out", "censored_held_out", "success_rate", "censored_time_to_threshold"
    return {
        **{name: getattr(found, name) for name in plain_keys},
        **{name: held_out_record(getattr(found, name)) for name in held_out_keys},
        "tests": {name: held_out_record(test) for name, test in found.tests.items()},
        "censored_tests": {
            name: held_out_record(test) for name, test in found.censored_tests.items()
        },
        "history": [step._asdict() for step in found.history],
        "tried": [tried._asdict() for tried in found.tried],
        **(search_options.comparison_record(found.baselines) if found.baselines else {}),
    }
