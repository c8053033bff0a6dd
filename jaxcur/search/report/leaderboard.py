"""The tables and plots of a comparison of searches.

A search is measured by the rank of its choice on its own trials, or by the value of its choice on
trials that it never saw.
"""

import dataclasses
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np
from matplotlib.figure import Figure
from scipy import stats

from jaxcur.files import write_csv, write_text
from jaxcur.plotting import line_style, log_ranks, panels, save, styled
from jaxcur.text import TextTable, markdown, plain, precise

_CHECKPOINTS = (50, 100, 300)

_VALUE_LEGEND = (
    "A score is the choice's value on trials that no search saw. The median agent has 0, and the "
    "choice of an exhaustive search on all the other trials has 1, which noise lets a search pass. "
    "Steps are a share of what the surrogate search takes for its budget of curricula."
)


class SearchRanks(NamedTuple):
    """One search on one table for one metric.

    Attributes:
      table: The table's name.
      metric: The metric's name.
      search: The search's name.
      ranks: [seeds, budget] the rank of the best curriculum so far, after each evaluation.
      steps: [seeds, budget] the learning steps that a search without a table would have taken.
      evaluations: [seeds] the evaluations made, which are below the budget if the search stopped
        by itself.
    """

    table: str
    metric: str
    search: str
    ranks: np.ndarray
    steps: np.ndarray
    evaluations: np.ndarray

    def median_rank(self, evaluations: int) -> float:
        return float(np.median(self.ranks[:, evaluations - 1]))


def _checkpoints(standings: Sequence[SearchRanks]) -> list[int]:
    budget = standings[0].ranks.shape[1]
    return [*(count for count in _CHECKPOINTS if count < budget), budget]


def _by_search(standings: Sequence[SearchRanks]) -> dict[str, list[SearchRanks]]:
    names = dict.fromkeys(standing.search for standing in standings)
    return {name: [case for case in standings if case.search == name] for name in names}


def leaderboard(standings: Sequence[SearchRanks]) -> TextTable:
    counts = _checkpoints(standings)
    rows = []
    for name, cases in _by_search(standings).items():
        medians = np.array([[case.median_rank(count) for count in counts] for case in cases])
        optimal = f"{(medians[:, -1] == 1).sum()} of {len(cases)}"
        used = np.mean([case.evaluations.mean() for case in cases])
        steps = np.mean([case.steps[:, -1].mean() for case in cases]) / 1e6
        means = stats.gmean(medians)
        cells = [name, *(f"{mean:.1f}" for mean in means), optimal, f"{used:.0f}", f"{steps:.1f}"]
        rows.append((means[::-1].tolist(), cells))
    header = [
        "Search",
        *(f"Rank at {n}" for n in counts),
        "Optimal",
        "Evaluations",
        "Million steps",
    ]
    title = "Median rank over the seeds, as a geometric mean over the tables and metrics"
    return TextTable(title, header, [cells for _, cells in sorted(rows)])


def case_grids(standings: Sequence[SearchRanks]) -> list[TextTable]:
    counts = _checkpoints(standings)
    grids = []
    for metric in dict.fromkeys(standing.metric for standing in standings):
        by_search = _by_search([case for case in standings if case.metric == metric])
        rows = [
            [name, *(" / ".join(precise(case.median_rank(n)) for n in counts) for case in cases)]
            for name, cases in by_search.items()
        ]
        header = ["Search", *(case.table for case in next(iter(by_search.values())))]
        title = f"Median rank for {metric} at {' / '.join(map(str, counts))} evaluations"
        grids.append(TextTable(title, header, rows))
    return grids


@styled
def rank_figure(standings: Sequence[SearchRanks]) -> Figure:
    by_search = _by_search(standings)
    first = next(iter(by_search.values()))
    figure, axes = panels(len(first), 2, (5.4, 3))
    for index, (name, cases) in enumerate(by_search.items()):
        for panel, case in zip(axes, cases, strict=True):
            low, median, high = np.percentile(case.ranks, [25, 50, 75], axis=0)
            counts = np.arange(1, len(median) + 1)
            style = line_style(index)
            panel.plot(counts, median, label=name, **style)
            panel.fill_between(counts, low, high, color=style["color"], alpha=0.08, linewidth=0)
            panel.set(title=f"{case.table}, {case.metric}", xlabel="Curricula evaluated")
    for panel in axes:
        panel.set_ylabel("Rank (median and quartiles)")
        log_ranks(panel)
    figure.legend(
        axes[0].lines, list(by_search), loc="outside lower center", ncols=min(5, 2 + len(axes))
    )
    return figure


def write_comparison(standings: Sequence[SearchRanks], folder: Path) -> None:
    grids = [leaderboard(standings), *case_grids(standings)]
    seeds = max(len(standing.ranks) for standing in standings)
    intro = f"# Leaderboard\n\nRank 1 is the optimum. Each random search ran with {seeds} seeds.\n"
    records = [
        [
            *case[:3],
            n,
            *np.percentile(case.ranks[:, n - 1], [25, 50, 75]),
            case.steps[:, n - 1].mean(),
        ]
        for case in standings
        for n in _checkpoints(standings)
    ]
    header = [
        "table",
        "metric",
        "search",
        "evaluations",
        "rank_25",
        "rank_median",
        "rank_75",
        "mean_steps",
    ]
    write_csv(folder / "leaderboard.csv", header, records)
    write_text(folder / "leaderboard.md", "\n".join([intro, *map(markdown, grids)]))
    save(rank_figure(standings), folder, "rank-against-evaluations")


class Scores(NamedTuple):
    """One search on one table for one metric."""

    table: str
    metric: str
    search: str
    scores: np.ndarray  # [seeds, shares]
    steps: np.ndarray  # [seeds, shares] really spent


@dataclasses.dataclass(frozen=True)
class TrueValues:
    """Prints as the leaderboard."""

    shares: Sequence[float]
    standings: list[Scores]

    def by_search(self) -> dict[str, list[Scores]]:
        names = dict.fromkeys(case.search for case in self.standings)
        return {name: [case for case in self.standings if case.search == name] for name in names}

    def leaderboard(self) -> TextTable:
        rows = []
        for name, cases in self.by_search().items():
            by_seed = np.mean([case.scores for case in cases], axis=0)
            errors = by_seed.std(axis=0) / np.sqrt(max(1, len(by_seed) - 1))
            cells = [
                f"{m:.3f} ± {e:.3f}" for m, e in zip(by_seed.mean(axis=0), errors, strict=True)
            ]
            rows.append((-by_seed.mean(), [name, *cells]))
        title = f"Mean score of all cases, ± its standard error over {len(by_seed)} seeds"
        header = ["Search", *(f"At {share:.0%} of the steps" for share in self.shares)]
        return TextTable(title, header, [cells for _, cells in sorted(rows)])

    def case_grid(self) -> TextTable:
        columns = self.by_search()
        rows = [
            [cases[0].table, cases[0].metric]
            + [" / ".join(f"{x:.2f}" for x in case.scores.mean(axis=0)) for case in cases]
            for cases in zip(*columns.values(), strict=True)
        ]
        title = f"Mean score at {' / '.join(f'{share:.0%}' for share in self.shares)} of the steps"
        return TextTable(title, ["Table", "Metric", *columns], rows)

    def __str__(self) -> str:
        board = self.leaderboard()
        return f"{board.title}\n{plain(board.header, board.rows)}\n{_VALUE_LEGEND}"

    def write(self, folder: Path) -> None:
        grids = map(markdown, [self.leaderboard(), self.case_grid()])
        write_text(
            folder / "true-values.md", "\n".join([f"# True values\n\n{_VALUE_LEGEND}\n", *grids])
        )
        records = [
            [*case[:3], *point]
            for case in self.standings
            for point in zip(self.shares, case.steps.mean(0), case.scores.mean(0), strict=True)
        ]
        header = ["table", "metric", "search", "share", "mean_steps", "mean_score"]
        write_csv(folder / "true-values.csv", header, records)
        save(_value_figure(self), folder, "value-against-steps")


@styled
def _value_figure(values: TrueValues) -> Figure:
    by_search = values.by_search()
    figure, axes = panels(len(next(iter(by_search.values()))), 2, (5, 2.6))
    for index, (name, cases) in enumerate(by_search.items()):
        for panel, case in zip(axes, cases, strict=True):
            points = case.steps.mean(axis=0) / 1e6, case.scores.mean(axis=0)
            panel.plot(*points, marker="o", markersize=3, label=name, **line_style(index))
            panel.set(title=f"{case.table}, {case.metric}", xlabel="Million learning steps")
            panel.set_ylabel("Score on unseen trials")
    figure.legend(axes[0].lines, list(by_search), loc="outside lower center", ncols=5)
    return figure
