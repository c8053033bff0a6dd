"""`jaxcur search` and `jaxcur evaluate`, which find and score fixed curricula."""

import math
from pathlib import Path
from typing import TYPE_CHECKING

from absl import flags

import jaxcur
from jaxcur.cli import common, search_options
from jaxcur.cli.command import Command, Notices
from jaxcur.errors import InputError
from jaxcur.search.space import Curriculum, describe

if TYPE_CHECKING:
    from jaxcur.search.planning import Planner
    from jaxcur.search.results.finding import Finding
    from jaxcur.search.results.held_out_scores import HeldOut


def _define_search(options: flags.FlagValues) -> None:
    from jaxcur.search.algorithms.searches import ALGORITHMS, DEFAULT_BUDGET

    flags.DEFINE_string(
        "algorithm",
        "parallel",
        f"The search algorithm: one of {', '.join(ALGORITHMS)}. The paper's searches are greedy, "
        "depth and parallel. Use auto unless you are comparing with the paper.",
        flag_values=options,
    )
    flags.DEFINE_integer(
        "width",
        None,
        "How many of the best curricula the parallel search extends in each round. Default: the "
        "number of source tasks.",
        flag_values=options,
    )
    flags.DEFINE_integer(
        "budget",
        None,
        f"The most distinct curricula to try. Default: {DEFAULT_BUDGET}, but auto and the paper's "
        "searches have no such limit.",
        flag_values=options,
    )
    flags.DEFINE_integer(
        "step_budget",
        None,
        "Ends the search after this many learning steps in all, with its best curriculum so far. "
        "By default, auto gets the steps that 100 curricula cost, and other searches have no "
        "limit.",
        flag_values=options,
    )
    flags.DEFINE_float(
        "minutes",
        None,
        "Ends the search after this many minutes, with its best curriculum so far. By default, "
        "there is no time limit.",
        flag_values=options,
    )
    flags.DEFINE_integer(
        "batch_size",
        None,
        "The fewest trials that the search auto trains at once. Raise it to keep many workers "
        "busy. Unlike --workers, it changes the result. Default: 2.",
        flag_values=options,
    )
    flags.DEFINE_integer(
        "search_seed",
        0,
        "The seed of the search's own random choices. --seed is the seed of the learning.",
        flag_values=options,
    )
    flags.DEFINE_boolean(
        "race",
        False,
        "After the search, gives the 16 best curricula more trials, in rounds that each drop the "
        "worse half. This makes a lucky winner less likely.",
        flag_values=options,
    )
    flags.DEFINE_string(
        "report",
        None,
        "A folder in which to write report.html, with the verdict and the learning curves. The "
        "report compares the winner with all baselines, unless --baselines names some.",
        flag_values=options,
    )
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


def _search(options: flags.FlagValues, arguments: list[str], notices: Notices) -> None:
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
        search_options.training(options, notices, total=None) as settings,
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
            command=notices.command_line,
        )
        if options.save:
            evaluator.save_policy(found.curriculum, options.save)
        if options.report:
            found = found.reported(options.report)
    if found.baselines and options.csv:
        found.baselines.trial_data().to_csv(options.csv)
    page = options.report and Path(options.report, "report.html")
    if options.json:
        return common.print_json(notices, _finding_record(found) | {"device": evaluator.device})
    print(f"{found}\n\nThe report is {page}" if page else found)


def _finding_record(found: "Finding") -> dict[str, object]:
    """Returns the keys of `jaxcur search --json` that describe the finding."""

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


_SEARCH_HELP = """\
Searches for the best sequence of tasks to train on before a final task.

examples:
  jaxcur search gridworld-7
  jaxcur search experiment.toml --algorithm=auto --metric=jumpstart --report=report

EXPERIMENT is a TOML file that describes the tasks and the learner, or the name of a bundled
experiment. `jaxcur init` writes such a file.

A curriculum is a sequence of source tasks, on which an agent trains before the final task. A
trial is one such training, with random numbers of its own. The search compares curricula by the
mean of a metric over their trials. It then scores its winner against no curriculum on held-out
trials. Held-out trials are new trials that had no part in choosing the curriculum, so luck in
the choice does not inflate their scores.

A search trains many agents. If you only want one trained agent, use `jaxcur train`."""

SEARCH = Command(
    description=_SEARCH_HELP,
    argument="EXPERIMENT",
    how_many=1,
    define=_define_search,
    run=_search,
)


def _define_evaluate(options: flags.FlagValues) -> None:
    flags.DEFINE_string(
        "curriculum",
        None,
        "The source tasks in order, with commas. small@0.25 trains on the task small for a "
        "quarter of its length, and small+medium mixes two tasks. By default, the agent trains on "
        "the final task alone.",
        flag_values=options,
    )
    flags.DEFINE_string(
        "draw",
        None,
        "A PNG, PDF or SVG file to write. It shows the greedy agent's path on the final task's "
        "map, with and without the curriculum.",
        flag_values=options,
    )
    flags.DEFINE_multi_string(
        "against",
        [],
        "Another curriculum to compare with, written as for --curriculum. Repeat the flag to "
        "compare with several.",
        flag_values=options,
    )
    flags.DEFINE_integer(
        "trial",
        0,
        "The number of the trial whose agent --save writes, counted from 0.",
        flag_values=options,
    )
    shared = "baselines", "metric", "held_out_trials", "save", "csv"
    common.define(options, *shared, *search_options.TRAINING_FLAGS, "json")


def _evaluate(options: flags.FlagValues, arguments: list[str], notices: Notices) -> None:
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
            raise InputError(
                f"trial: should be from 0 to {experiment.trials - 1}, not {options.trial}"
            )
    if options.draw:
        _draw_paths(planner, curriculum, Path(options.draw))
    with (
        search_options.training(options, notices, total=1) as settings,
        jaxcur.Evaluator(experiment, **settings) as evaluator,
    ):
        steps = trial_steps(experiment, len(curriculum))
        rivals = len(against) + len(baselines)
        compared = rivals + 1 if rivals else 0
        held_out = (options.held_out_trials or default_trials(experiment)) * compared
        announce(
            evaluator, the_curriculum=experiment.trials * steps, held_out_trials=held_out * steps
        )
        if rivals:
            evaluator.weights(options.metric)  # Refuses a wrong metric before any training.
        (result,) = evaluator.evaluate([curriculum])
        comparison = None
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
        _show_result(result, planner)
        if comparison:
            print(f"\n{comparison}")
        return
    common.print_json(
        notices,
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
        },
    )


def _show_result(result: "jaxcur.Result", planner: "Planner") -> None:
    """Prints a curriculum's metrics and stages, with any caveats."""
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


def _draw_paths(planner: "Planner", curriculum: Curriculum, path: Path) -> None:
    """Draws the greedy paths on the final task's map, with and without the curriculum."""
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


_EVALUATE_HELP = """\
Trains on a curriculum that you name and then on the final task, and shows every metric.

examples:
  jaxcur evaluate experiment.toml --curriculum=field,fire
  jaxcur evaluate experiment.toml --curriculum=field,fire --against=fire --baselines=all

EXPERIMENT is a TOML file that describes the tasks and the learner, or the name of a bundled
experiment. `jaxcur init` writes such a file.

A curriculum is a sequence of source tasks, on which an agent trains before the final task. A
trial is one such training, with random numbers of its own. Each metric is a mean over the
trials. With --against or --baselines, the command also compares the curriculum with others,
which all get the same total number of learning steps."""

EVALUATE = Command(
    description=_EVALUATE_HELP,
    argument="EXPERIMENT",
    how_many=1,
    define=_define_evaluate,
    run=_evaluate,
)
