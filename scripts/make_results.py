"""Rewrites results/. Arguments choose among its parts: tables, searches. It takes 20 minutes."""

from collections.abc import Sequence
from pathlib import Path

import loky
import numpy as np
from absl import app, flags, logging
from claims import claims_grid
from published import beside_the_paper

import jaxcur
from jaxcur.experiments.names import PAPER_SIZED
from jaxcur.search.algorithms.searches import FIXED_TRIALS, run_search, search_named
from jaxcur.search.report.text_tables import LEGEND, held_out_table
from jaxcur.search.studies.held_out import on_held_out_trials
from jaxcur.search.studies.paper_study import run_study
from jaxcur.text import TextTable, markdown, number

RESULTS = Path(__file__).parent.parent / "results"
_TRANSFERS = ("layerwise", "subset")
HELD_OUT_TRIALS = 100  # As `reproduce` takes for Sarsa(λ).
_SEEDS = 30
_CREDIT = """\
The authors' task sets are from Francesco Foglino's repository
(github.com/francescofoglino/Curriculum-Learning), and are not part of jaxcur. jaxcur measured them
with seed 0 and 10 trials."""
_AUTHORS_INTRO = f"""\
This page sets jaxcur's results beside Tables I and II of the paper by Foglino and Leonetti.
`python scripts/make_results.py tables --reference=FOLDER` writes the page.
{_CREDIT}

A row marked "paper" has the published figures. The rows "layerwise" and "subset" are jaxcur's,
under its two [rules of transfer](../docs/searching/method.md) from one task to the next. "Opt" is
the best of all curricula, and Greedy, Depth and Parallel are the paper's searches. In a title, n is
the number of source tasks and L is a curriculum's greatest length. The held-out trials, whose seeds
no search saw, are under layerwise. The figures are
[not comparable digit for digit](../docs/searching/reproduction.md)."""
_CLAIMS_INTRO = """\
This page counts the evidence for [the claims of the paper](../docs/searching/reproduction.md) by
Foglino and Leonetti. `python scripts/make_results.py tables --reference=FOLDER` writes the page.

Each column covers four experiments, two in GridWorld and two in BlockDude, on
[the authors' task sets](authors-tasks.md) or on those bundled with jaxcur. "Layerwise" and "subset"
are the two [rules of transfer](../docs/searching/method.md) from one task to the next. Greedy,
Depth and Parallel are the paper's searches, and the width is that of Parallel's beam.

Rank 1 is the best of all curricula. A typical rank is a geometric mean over the three searches and
the experiments. "Long" stands for the two experiments with the longest curricula, and "many tasks"
for the two with the most source tasks. All counts rest on one seed, with 10 trials."""
_SURROGATE_INTRO = f"""\
The search [`surrogate`](../../docs/searching/searches.md) fits a model of the curricula's values,
and evaluates the most promising ones. This page compares it with the paper's Parallel search, on
tasks that had no part in choosing its settings.
`python scripts/make_results.py searches --reference=FOLDER` writes the page.
{_CREDIT}

Rank 1 is the best of all curricula, and the third column gives the rank after 50, 100 and 300
evaluations. "There" means after as many evaluations as Parallel takes. A held-out value is from
trials that no search saw, and higher is better. "None" is the final task with no curriculum."""


def reference_evaluator(name: str, transfer: str) -> jaxcur.Evaluator:
    path = Path(flags.FLAGS.reference, f"{name}.toml")
    return jaxcur.Evaluator(jaxcur.load_experiment(path, transfer=transfer))


def write(name: str, title: str, intro: str, grids: Sequence[TextTable]) -> None:
    text = "\n".join([f"# {title}\n\n{intro}\n", *map(markdown, grids)])
    (RESULTS / name).write_text(text, encoding="utf-8")


def tables() -> None:
    sets = {}
    for transfer in _TRANSFERS:
        experiments = [jaxcur.load_experiment(name, transfer=transfer) for name in PAPER_SIZED]
        sets[f"Bundled, {transfer}"] = jaxcur.reproduce(experiments, out=RESULTS / transfer)
    if not flags.FLAGS.reference:
        return
    layerwise, subset = (
        [run_study(reference_evaluator(name, transfer), HELD_OUT_TRIALS) for name in PAPER_SIZED]
        for transfer in _TRANSFERS
    )
    grids = [*map(beside_the_paper, layerwise, subset), *map(held_out_table, layerwise)]
    intro = f"{_AUTHORS_INTRO}\n\n{LEGEND}"
    write("authors-tasks.md", "The authors' task sets, beside the paper", intro, grids)
    sets = {"Authors', layerwise": layerwise, "Authors', subset": subset, **sets}
    write("claims.md", "The paper's claims", _CLAIMS_INTRO, [claims_grid(sets)])


def searches() -> None:
    options = {"seeds": _SEEDS, "workers": loky.cpu_count()}
    jaxcur.compare(FIXED_TRIALS, out=RESULTS / "searches", **options)
    if not flags.FLAGS.reference:
        return
    header = [
        "Experiment",
        "Metric",
        "Surrogate's rank at 50 / 100 / 300",
        "Parallel's evaluations",
        "Rank there: surrogate / Parallel",
        "Held-out value there: surrogate / Parallel / none",
    ]
    title = (
        f"Medians over {_SEEDS} search seeds, under layerwise; {HELD_OUT_TRIALS} held-out trials"
    )
    grid = TextTable(
        title, header, [row for name in PAPER_SIZED for row in _against_parallel(name)]
    )
    heading = "The surrogate on the authors' task sets"
    write("searches/authors-tasks.md", heading, _SURROGATE_INTRO, [grid])


def _against_parallel(name: str) -> list[list[str]]:
    evaluator, rows = reference_evaluator(name, "layerwise"), []
    table, held_out = jaxcur.exhaust(evaluator), on_held_out_trials(evaluator, HELD_OUT_TRIALS)
    for metric in ("jumpstart", "regret"):
        parallel = jaxcur.find_curriculum(table, metric, "parallel")
        count = parallel.evaluations
        ranks, chosen = [], []
        for seed in range(_SEEDS):
            problem = table.problem(metric, budget=max(300, count), seed=seed)
            run_search(search_named("surrogate"), problem)
            ranks.append(
                [table.rank(problem.history[n - 1].best, metric)[0] for n in (50, 100, 300, count)]
            )
            chosen.append(problem.ranked(list(problem.values)[:count])[0])
        *early, there = map(number, np.median(ranks, axis=0))
        values = [
            np.median(held_out.values(chosen, metric)),
            *held_out.values([parallel.curriculum, ()], metric),
        ]
        versus = f"{there} / {table.rank(parallel.value, metric)[0]}"
        rows.append(
            [name, metric, " / ".join(early), str(count), versus, " / ".join(map(number, values))]
        )
    return rows


def main(argv: list[str]) -> None:
    logging.set_verbosity(logging.WARNING)
    parts = {"tables": tables, "searches": searches}
    for name in argv[1:] or parts:
        parts[name]()


if __name__ == "__main__":
    text = (
        "A folder with the authors' four experiments. Without it, their results stay as they are."
    )
    flags.DEFINE_string("reference", None, text)
    app.run(main)
