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
_CREDIT = (
    "Measured by jaxcur, with seed 0 and 10 trials, on the task sets of Francesco Foglino's "
    "repository (github.com/francescofoglino/Curriculum-Learning), which are not part of jaxcur."
)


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
    intro = f"{_CREDIT} The held-out trials are under layerwise.\n\n{LEGEND}"
    write("authors-tasks.md", "The authors' task sets, beside the paper", intro, grids)
    sets = {"Authors', layerwise": layerwise, "Authors', subset": subset, **sets}
    intro = "A typical rank is a geometric mean over the three searches and the experiments."
    write("claims.md", "The paper's claims", intro, [claims_grid(sets)])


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
    write("searches/authors-tasks.md", "The surrogate on the authors' task sets", _CREDIT, [grid])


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
