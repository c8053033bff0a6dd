"""Benchmarks searches over many seeds, with no training.

A TABLE is a bundled experiment's name or a store filled by `jaxcur exhaust`. By default, the four
bundled tables.
"""

import importlib.util

from absl import flags

import jaxcur
from jaxcur.cli import common, search_options
from jaxcur.experiments.names import PAPER_SIZED
from jaxcur.search.algorithms.searches import ALGORITHMS, DEFAULT_BUDGET, FIXED_TRIALS

ARGUMENT, COUNT = "TABLE", "*"


def define(options: flags.FlagValues) -> None:
    flags.DEFINE_string("out", None, "A folder for the leaderboard and the plot.", options)
    text = "Searches, with commas. By default all, with tpe if Optuna is installed."
    flags.DEFINE_string("algorithms", None, text, options)
    flags.DEFINE_string("metrics", "jumpstart,regret", "Metrics, with commas.", options)
    flags.DEFINE_integer(
        "budget", DEFAULT_BUDGET, "Curricula for each search.", flag_values=options
    )
    flags.DEFINE_integer("seeds", 30, "Runs of each random search.", flag_values=options)
    text = "Which experiment of a store, where it holds several."
    flags.DEFINE_integer("experiment", None, text, flag_values=options)
    text = "Cuts a store's table to this length."
    flags.DEFINE_integer("max_length", None, text, flag_values=options)
    text = "rank, on a search's own trials, or value, on trials that it never saw, against steps."
    flags.DEFINE_string("view", "rank", text, options)
    common.define(options, "workers")


def run(options: flags.FlagValues, arguments: list[str]) -> None:
    import loky

    names = ALGORITHMS if options.view.lower() == "value" else FIXED_TRIALS
    available = [name for name in names if name != "tpe" or importlib.util.find_spec("optuna")]
    which = {"experiment": options.experiment, "max_length": options.max_length}
    tables = [jaxcur.load_table(t, **which) for t in arguments or PAPER_SIZED]
    with search_options.progress_bar(100, "percent") as update:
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
