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


_EXHAUST_HELP = """\
Trains on every possible curriculum, and shows the best curriculum for each metric.

example:
  jaxcur exhaust experiment.toml --max_length=2 --store=results.db

EXPERIMENT is a TOML file that describes the tasks and the learner, or the name of a bundled
experiment. `jaxcur init` writes such a file.

A curriculum is a sequence of source tasks, on which an agent trains before the final task. A
trial is one such training, with random numbers of its own. The number of curricula grows
quickly with --max_length, so first run `jaxcur check`, which estimates the time. With --store,
`jaxcur compare` can later benchmark searches on the results."""

EXHAUST = Command(
    description=_EXHAUST_HELP,
    argument="EXPERIMENT",
    how_many=1,
    define=_define_exhaust,
    run=_exhaust,
)


def _define_reproduce(options: flags.FlagValues) -> None:
    flags.DEFINE_string(
        "out",
        None,
        "The folder to write the tables, the figures and report.html into. It must be given.",
        flag_values=options,
    )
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


_REPRODUCE_HELP = """\
Writes the tables and figures of the paper that jaxcur implements, and an HTML report.

examples:
  jaxcur reproduce --out=paper
  jaxcur reproduce experiment.toml --out=mine

The paper is "An Optimization Framework for Task Sequencing in Curriculum Learning", by Foglino
and Leonetti. The command trains on every curriculum, and ranks the choice of each of the
paper's searches among them. A curriculum is a sequence of source tasks, on which an agent
trains before the final task. A trial is one such training, with random numbers of its own.

EXPERIMENT is a TOML file that describes the tasks and the learner, or the name of a bundled
experiment. `jaxcur init` writes such a file. Without an EXPERIMENT, the command takes the four
bundled experiments of the paper's sizes."""

REPRODUCE = Command(
    description=_REPRODUCE_HELP,
    argument="EXPERIMENT",
    how_many="*",
    define=_define_reproduce,
    run=_reproduce,
)


def _define_compare(options: flags.FlagValues) -> None:
    from jaxcur.search.algorithms.searches import DEFAULT_BUDGET

    flags.DEFINE_string(
        "out",
        None,
        "A folder in which to write the leaderboard and the plot. By default, the leaderboard is "
        "only printed.",
        flag_values=options,
    )
    flags.DEFINE_string(
        "algorithms",
        None,
        "The searches to compare, with commas. The names are those of `jaxcur search "
        "--algorithm`. Default: all that suit --view, with tpe only if Optuna is installed.",
        flag_values=options,
    )
    flags.DEFINE_string(
        "metrics",
        "jumpstart,regret",
        "The metrics that the searches maximize, with commas. `jaxcur search --help` explains "
        "them.",
        flag_values=options,
    )
    flags.DEFINE_integer(
        "budget",
        DEFAULT_BUDGET,
        "The most distinct curricula that each search may try.",
        flag_values=options,
    )
    flags.DEFINE_integer(
        "seeds",
        30,
        "How many times to run each search that makes random choices.",
        flag_values=options,
    )
    flags.DEFINE_integer(
        "experiment",
        None,
        "The number of the experiment to use, if a store holds several. Without this flag, the "
        "command lists them.",
        flag_values=options,
    )
    flags.DEFINE_integer(
        "max_length",
        None,
        "Uses only a store's curricula of at most this many tasks.",
        flag_values=options,
    )
    flags.DEFINE_string(
        "view",
        "rank",
        "How to score a search's choice. With rank, the score is its rank among all curricula, on "
        "the search's own trials. With value, the score is its value on trials that the search "
        "never saw, against the learning steps spent. The search auto needs value.",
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


_COMPARE_HELP = """\
Benchmarks search algorithms against each other on stored results, with no training.

examples:
  jaxcur compare gridworld-7 --algorithms=parallel,random --seeds=5
  jaxcur compare results.db --view=value --out=board

A TABLE holds the results of every curriculum of one experiment, so a search looks its values
up. A TABLE is a bundled experiment's name, a store that `jaxcur exhaust --store` has filled, or
a file from Table.save. Without a TABLE, the command takes the four bundled tables of the
paper's sizes.

To compare teachers, use `jaxcur train --teacher`. To compare curricula, use `jaxcur evaluate
--against`."""

COMPARE = Command(
    description=_COMPARE_HELP,
    argument="TABLE",
    how_many="*",
    define=_define_compare,
    run=_compare,
)
