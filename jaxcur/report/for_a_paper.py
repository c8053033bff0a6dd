"""What a report's folder has beside its page: figures as PDF, tables as LaTeX, and data as CSV."""

from collections.abc import Iterable, Mapping
from pathlib import Path

from matplotlib.figure import Figure

from jaxcur.files import write_text
from jaxcur.report.output import latex
from jaxcur.report.style import data_url, save_as
from jaxcur.results.text import TextTable
from jaxcur.results.trial_data import TrialData


def write_figures(folder: Path, figures: Mapping[str, Figure]) -> dict[str, str]:
    """Also returns each as a URL for the page."""
    urls = {}
    for name, figure in figures.items():
        urls[name] = data_url(figure)
        figure.set_layout_engine("none")  # It is laid out now, which takes most of the time.
        save_as(figure, folder / f"{name.replace('_', '-')}.pdf")
    return urls


def write_tables(folder: Path, tables: Iterable[TextTable | None], data: TrialData | None) -> None:
    write_text(
        folder / "tables.tex", "\n".join(latex(table) for table in tables if table and table.rows)
    )
    if data:
        data.to_csv(folder)
