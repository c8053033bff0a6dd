"""Measures the steps that `auto` saves by cutting final tasks short, into results/searches.

A table holds no partial runs, so these searches train.
"""

import dataclasses
from collections.abc import Sequence
from pathlib import Path

import numpy as np
from absl import app, logging

import jaxcur
from jaxcur.experiments.names import PAPER_SIZED
from jaxcur.search.algorithms.names import run_search, search_named
from jaxcur.search.algorithms.trials import Request, TrialResult, TrialSource
from jaxcur.search.results.scorer import Metric
from jaxcur.text import TextTable, markdown

PAGE = Path(__file__).parent.parent / "results" / "searches" / "early-stops.md"
_SEEDS = 10
_INTRO = """# Final tasks cut short

Written by `scripts/make_early_stops.py`: `auto` for regret with its default budget, under
`layerwise`. The saving is what the trials that it cut would have cost in the final task, less all
the starts that it trained to decide, as a share of the search's steps.
"""


class _Watched(jaxcur.Evaluator):
    """Keeps the outcomes of the final tasks' starts, which a search does not record."""

    starts: dict[Request, TrialResult]

    def trial_source(self, metric: Metric) -> TrialSource:
        source, self.starts = super().trial_source(metric), {}

        def first_quarter(requests: Sequence[Request]) -> list[TrialResult]:
            assert source.first_quarter
            outcomes = source.first_quarter(requests)
            self.starts.update(zip(requests, outcomes, strict=True))
            return outcomes

        return dataclasses.replace(source, first_quarter=first_quarter)


def one_search(name: str, seed: int) -> tuple[int, int, float]:
    """Returns how many trials were started, how many of them were cut, and the saving."""
    with _Watched(jaxcur.load_experiment(name, transfer="layerwise", seed=seed)) as evaluator:
        problem = evaluator.problem("regret", seed=seed)
        run_search(search_named("auto"), problem)
        starts = evaluator.starts
        cut = [r for r in starts if r.trial not in problem.trial_values.get(r.curriculum, {})]
        saved = _final_steps(problem.source.run(cut)) - _final_steps(list(starts.values()))
    return len(starts), len(cut), saved / problem.steps


def _final_steps(outcomes: Sequence[TrialResult]) -> int:
    return sum(list(outcome.steps.values())[-1] for outcome in outcomes)


def row(name: str) -> list[str]:
    started, cut, saving = np.array([one_search(name, seed) for seed in range(_SEEDS)]).T
    error = saving.std(ddof=1) / np.sqrt(_SEEDS)
    return [
        name,
        f"{started.mean():.0f}",
        f"{cut.mean():.0f}",
        f"{saving.mean():.1%} ± {error:.1%}",
    ]


def main(argv: list[str]) -> None:
    logging.set_verbosity(logging.WARNING)
    header = ["Experiment", "Trials started", "Cut short", "Steps saved"]
    title = f"Means over {_SEEDS} seeds, ± the standard error"
    grid = TextTable(title, header, list(map(row, PAPER_SIZED)))
    PAGE.write_text(f"{_INTRO}\n{markdown(grid)}", encoding="utf-8")


if __name__ == "__main__":
    app.run(main)
