"""Writes results/baselines.md and the MiniGrid report. It takes half an hour on two cores."""

from pathlib import Path

from absl import app, flags, logging

import jaxcur
from jaxcur.curricula.stage import describe
from jaxcur.experiments.names import PAPER_SIZED
from jaxcur.report.output import markdown
from jaxcur.results.baseline_comparison import BASELINES
from jaxcur.results.text import TextTable, number, percent

RESULTS = Path(__file__).parent.parent / "results"
_SEARCHES = {"minigrid-doorkey": "parallel", "minigrid-keycorridor": "depth"} | dict.fromkeys(
    PAPER_SIZED, "parallel"
)
_INTRO = """# The searched curriculum against the baselines

Written by `scripts/make_baselines.py`. Each row is `jaxcur search NAME --algorithm=SEARCH
--baselines=all`. A cell gives the mean regret at equal total steps on held-out trials, the share of
trials that reached the threshold, and the verdict on the searched curriculum against that baseline.
"""


def main(argv: list[str]) -> None:
    logging.set_verbosity(logging.WARNING)
    rows, verdicts = [], []
    for name, algorithm in _SEARCHES.items():
        with jaxcur.Evaluator(name, store=flags.FLAGS.store) as evaluator:
            command = f"jaxcur search {name} --report=FOLDER"
            found = jaxcur.find_curriculum(
                evaluator, "regret", algorithm, baselines="all", command=command
            )
            if name == "minigrid-doorkey":
                found.report(RESULTS / name)
        comparison = found.baselines
        cells = [
            f"{number(each.value)}, {percent(each.success_rate)}"
            + f", {each.verdict}" * (label in BASELINES)
            for label, each in comparison.standings.items()
        ]
        rows.append(
            [
                name,
                algorithm,
                describe(found.curriculum),
                f"{comparison.total_steps:,}",
                str(comparison.trials),
                *cells,
            ]
        )
        verdicts.append(f"- **{name}.** {comparison.verdict}")
        print(found, flush=True)
    header = ["Experiment", "Search", "Curriculum", "Total steps", "Trials", "Searched", *BASELINES]
    text = "\n".join([_INTRO, markdown(TextTable("Regret", header, rows)), *verdicts, ""])
    (RESULTS / "baselines.md").write_text(text, encoding="utf-8")


if __name__ == "__main__":
    flags.DEFINE_string("store", None, "A store, so that the script can resume.")
    app.run(main)
