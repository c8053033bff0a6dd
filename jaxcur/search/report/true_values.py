"""The table and the plot of what searches' choices are really worth, against learning steps."""

import dataclasses
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np
from matplotlib.figure import Figure

from jaxcur.files import write_csv, write_text
from jaxcur.plotting import line_style, panels, save, styled
from jaxcur.text import TextTable, markdown, plain

_LEGEND = (
    "A score is the choice's value on trials that no search saw. The median agent has 0, and the "
    "choice of an exhaustive search on all the other trials has 1, which noise lets a search pass. "
    "Steps are a share of what the surrogate search takes for its budget of curricula."
)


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
        names = dict.fromkeys(each.search for each in self.standings)
        return {name: [each for each in self.standings if each.search == name] for name in names}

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
        return f"{board.title}\n{plain(board.header, board.rows)}\n{_LEGEND}"

    def write(self, folder: Path) -> None:
        grids = map(markdown, [self.leaderboard(), self.case_grid()])
        write_text(folder / "true-values.md", "\n".join([f"# True values\n\n{_LEGEND}\n", *grids]))
        records = [
            [*each[:3], *point]
            for each in self.standings
            for point in zip(self.shares, each.steps.mean(0), each.scores.mean(0), strict=True)
        ]
        header = ["table", "metric", "search", "share", "mean_steps", "mean_score"]
        write_csv(folder / "true-values.csv", header, records)
        save(_figure(self), folder, "value-against-steps")


@styled
def _figure(values: TrueValues) -> Figure:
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
