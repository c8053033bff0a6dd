"""Numbers and tables as plain text, Markdown and LaTeX, and a report's page.

A user's text is escaped in each of those formats.
"""

import math
import re
from collections.abc import Callable, Iterable, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

import tabulate

from jaxcur.files import write_text

if TYPE_CHECKING:
    from jaxcur.stats import TrialData


class TextTable(NamedTuple):
    """A table of text, ready for any format."""

    title: str
    header: Sequence[str]
    rows: Sequence[Sequence[str]]


def precise(value: float) -> str:
    """Formats a number to four digits, for ranks, settings and values that a ranking separates."""
    if math.isnan(value):
        return "n/a"
    return f"{value + 0:.4g}" if abs(value) < 1000 else f"{value:.0f}"


def number(value: float) -> str:
    """Formats a number to three significant digits."""
    if math.isnan(value):
        return "n/a"
    rounded = float(f"{value + 0:.3g}")
    return f"{rounded:g}" if abs(rounded) < 1000 else f"{rounded:,.0f}"


def multiple(ratio: float) -> str:
    """Formats a ratio that will be followed by "times"."""
    return f"{ratio:,.0f}" if ratio >= 10 else f"{ratio:.2g}"


def percent(share: float) -> str:
    return "n/a" if math.isnan(share) else f"{share:.0%}"


def with_interval(
    value: float, interval: tuple[float, float], show: Callable[[float], str] = number
) -> str:
    """Formats a value as "1.5 [1.2, 1.8]", or alone if its interval is NaN."""
    known = not math.isnan(interval[0])
    return f"{show(value)} [{', '.join(map(show, interval))}]" if known else show(value)


def plain(header: Sequence[str], rows: Iterable[Sequence[str]]) -> str:
    """Formats a table for a terminal."""
    return tabulate.tabulate(rows, header, disable_numparse=True)


def listed(items: Sequence[str]) -> str:
    """Joins words as "a, b and c"."""
    return " and ".join(filter(None, [", ".join(items[:-1]), items[-1]]))


def markdown(grid: TextTable) -> str:
    """Formats a table as Markdown, under its title."""

    def escaped(text: str) -> str:
        return re.sub(r"([\\`*<>|&$~]|(?<![^\W_])_|_(?![^\W_])|(?<=\])\()", r"\\\1", text)

    rows = [list(map(escaped, row)) for row in grid.rows]
    table = tabulate.tabulate(
        rows, list(map(escaped, grid.header)), "github", disable_numparse=True
    )
    return f"### {escaped(grid.title)}\n\n{table}\n"


def latex(grid: TextTable) -> str:
    """Formats a table as LaTeX, for a document that loads the booktabs package."""
    title = grid.title.translate(str.maketrans(tabulate.LATEX_ESCAPE_RULES))
    table = tabulate.tabulate(grid.rows, grid.header, "latex_booktabs", disable_numparse=True)
    return f"\\begin{{table}}\n\\centering\\small\n{table}\n\\caption{{{title}}}\n\\end{{table}}\n"


def write_page(folder: Path, template: str, **content: object) -> None:
    """Writes report.html from one of jaxcur's templates, which receives the `content`."""
    import jinja2  # Only a report needs it.

    environment = jinja2.Environment(loader=jinja2.PackageLoader("jaxcur"), autoescape=True)
    write_text(folder / "report.html", environment.get_template(template).render(content))


def write_tables(
    folder: Path, tables: Iterable[TextTable | None], data: "TrialData | None"
) -> None:
    """Writes the tables that have rows to tables.tex, and any trials' data as CSV files."""
    write_text(
        folder / "tables.tex", "\n".join(latex(table) for table in tables if table and table.rows)
    )
    if data:
        data.to_csv(folder)
