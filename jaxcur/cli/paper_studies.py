"""`jaxcur exhaust`, `reproduce` and `compare`, which make and use tables of all curricula."""

import importlib.util
import math
import time

from absl import flags

import jaxcur
from jaxcur.cli import common, search_options
from jaxcur.cli.command import Command, Notices
from jaxcur.experiments.names import PAPER_SIZED
from jaxcur.search.space import describe


def _define_exhaust(options: flags.FlagValues) -> None:
    common.define(options, *search_options.TRAINING_FLAGS, "json")


def _exhaust(options: flags.FlagValues, arguments: list[str], notices: Notices) -> None:
    from jaxcur.search.metrics import METRICS
    from jaxcur.search.studies.exhaustive import device_to_exhaust
    from jaxcur.text import plain, precise

    started = time.perf_counter()
    experiment = search_options.load_for_search(options, arguments[0]).experiment
    with search_options.training(options, notices, total=None) as settings:
        settings["device"] = device_to_exhaust(experiment, options.device)
        with jaxcur.Evaluator(experiment, **settings) as evaluator:
            table = jaxcur.exhaust(evaluator)
    best = {name: table.best(name) for name in METRICS if name not in table.info.missing}
    diverged = sum(map(math.isnan, table.all_values("jumpstart")))
    seconds = time.perf_counter() - started
    if options.json:
        return common.print_json(
            notices,
            {
                "curricula": len(table),
                "agents": table.agents,
                "diverged": diverged,
                "best": {
                    name: {"curriculum": curriculum, "value": value, "tied": table.all_tie(name)}
                    for name, (curriculum, value) in best.items()
                },
                "steps": evaluator.steps,
                "device": evaluator.device,
                "seconds": seconds,
            },
        )
    print(f"{len(table):,} curricula leave {table.agents:,} distinct agents.")
    print(f"Simulated {evaluator.steps:,} learning steps in {seconds:.1f} seconds.")
    if diverged:
        print(f"The weights diverged in {diverged:,} curricula, which are not ranked.")
    rows = []
    for name, (curriculum, value) in best.items():
        if math.isnan(value):
            chosen = ""
        elif value == -math.inf:
            chosen = "no curriculum reaches the threshold"
        elif table.all_tie(name):
            chosen = "all curricula tie"
        else:
            chosen = describe(curriculum)
        baseline = table.values([()], name)[0]
        rows.append([name, precise(value), precise(baseline), chosen])
    print("\n" + plain(["Metric", "Best", "No curriculum", "Best curriculum"], rows))
    print("\nThe best of many is partly luck. `jaxcur reproduce` scores these on held-out trials.")


EXHAUST = Command(
    description=(
        "Evaluates every curriculum up to the maximum length, and shows the best for each metric."
    ),
    argument="EXPERIMENT",
    how_many=1,
    define=_define_exhaust,
    run=_exhaust,
)


def _define_reproduce(options: flags.FlagValues) -> None:
    flags.DEFINE_string("out", None, "The folder to write into.", flag_values=options)
    shared = [name for name in search_options.TRAINING_FLAGS if name != "final"]
    common.define(options, "held_out_trials", *shared)


def _reproduce(options: flags.FlagValues, arguments: list[str], notices: Notices) -> None:
    from jaxcur.search.report.text_tables import ranks_and_defaults
    from jaxcur.text import plain

    out = common.required(options, "out")
    experiments = [common.load(options, source) for source in arguments or PAPER_SIZED]
    with search_options.training(options, notices, total=None) as settings:
        studies = jaxcur.reproduce(
            experiments, out=out, held_out_trials=options.held_out_trials, **settings
        )
    for grid in ranks_and_defaults(studies):
        print(f"{grid.title}\n{plain(grid.header, grid.rows)}\n")
    print(f"A cell is rank (+ties) / value. The report is {out}/report.html")


REPRODUCE = Command(
    description=(
        "Writes the paper's tables and figures, and an HTML report.\n\n"
        "Without an EXPERIMENT, it takes the four bundled ones of the paper's sizes."
    ),
    argument="EXPERIMENT",
    how_many="*",
    define=_define_reproduce,
    run=_reproduce,
)


def _define_compare(options: flags.FlagValues) -> None:
    from jaxcur.search.algorithms.searches import DEFAULT_BUDGET

    flags.DEFINE_string(
        "out", None, "A folder for the leaderboard and the plot.", flag_values=options
    )
    flags.DEFINE_string(
        "algorithms",
        None,
        "Searches, with commas. By default all, with tpe if Optuna is installed.",
        flag_values=options,
    )
    flags.DEFINE_string("metrics", "jumpstart,regret", "Metrics, with commas.", flag_values=options)
    flags.DEFINE_integer(
        "budget", DEFAULT_BUDGET, "Curricula for each search.", flag_values=options
    )
    flags.DEFINE_integer("seeds", 30, "Runs of each random search.", flag_values=options)
    flags.DEFINE_integer(
        "experiment",
        None,
        "Which experiment of a store, where it holds several.",
        flag_values=options,
    )
    flags.DEFINE_integer(
        "max_length", None, "Cuts a store's table to this length.", flag_values=options
    )
    flags.DEFINE_string(
        "view",
        "rank",
        "rank, on a search's own trials, or value, on trials that it never saw, against steps.",
        flag_values=options,
    )
    common.define(options, "workers")


def _compare(options: flags.FlagValues, arguments: list[str], notices: Notices) -> None:
    import loky

    from jaxcur.search.algorithms.searches import ALGORITHMS, FIXED_TRIALS

    names = ALGORITHMS if options.view.lower() == "value" else FIXED_TRIALS
    available = [name for name in names if name != "tpe" or importlib.util.find_spec("optuna")]
    tables = [
        jaxcur.load_table(source, experiment=options.experiment, max_length=options.max_length)
        for source in arguments or PAPER_SIZED
    ]
    with search_options.progress_bar(notices, 100, "percent") as update:
        comparison = jaxcur.compare(
            common.comma_list(options.algorithms or "") or available,
            tables=tables,
            metrics=common.comma_list(options.metrics),
            budget=options.budget,
            seeds=options.seeds,
            out=options.out,
            view=options.view,
            workers=loky.cpu_count() if options.workers is None else options.workers,
            progress=lambda share: update(100 * share),
        )
    print(comparison)


COMPARE = Command(
    description=(
        "Benchmarks searches over many seeds, with no training.\n\n"
        "A TABLE is a bundled experiment's name or a store filled by `jaxcur exhaust`. By "
        "default, the four\n"
        "bundled tables."
    ),
    argument="TABLE",
    how_many="*",
    define=_define_compare,
    run=_compare,
)
