"""Writes the paper's tables and figures, and an HTML report.

Without an EXPERIMENT, it takes the four bundled ones of the paper's sizes.
"""

from absl import flags

import jaxcur
from jaxcur.cli import common, search_options
from jaxcur.experiments.names import PAPER_SIZED

ARGUMENT, COUNT = "EXPERIMENT", "*"


def define(options: flags.FlagValues) -> None:
    flags.DEFINE_string("out", None, "The folder to write into.", options)
    shared = [name for name in search_options.TRAINING_FLAGS if name != "final"]
    common.define(options, "held_out_trials", *shared)


def run(options: flags.FlagValues, arguments: list[str]) -> None:
    from jaxcur.search.report.text_tables import ranks_and_defaults
    from jaxcur.text import plain

    out = common.required(options, "out")
    experiments = [common.load(options, source) for source in arguments or PAPER_SIZED]
    with search_options.training(options, None) as settings:
        studies = jaxcur.reproduce(
            experiments, out=out, held_out_trials=options.held_out_trials, **settings
        )
    for grid in ranks_and_defaults(studies):
        print(f"{grid.title}\n{plain(grid.header, grid.rows)}\n")
    print(f"A cell is rank (+ties) / value. The report is {out}/report.html")
