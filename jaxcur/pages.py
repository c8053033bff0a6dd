"""Writes a report's page and tables. It needs no Matplotlib."""

from collections.abc import Iterable
from pathlib import Path

import jinja2

from jaxcur.files import write_text
from jaxcur.stats import TrialData
from jaxcur.text import TextTable, latex


def write_page(folder: Path, template: str, **content: object) -> None:
    """Writes report.html from one of jaxcur's templates, which receives the `content`."""
    environment = jinja2.Environment(loader=jinja2.PackageLoader("jaxcur"), autoescape=True)
    write_text(folder / "report.html", environment.get_template(template).render(content))


def write_tables(folder: Path, tables: Iterable[TextTable | None], data: TrialData | None) -> None:
    """Writes the tables that have rows to tables.tex, and any trials' data as CSV files."""
    write_text(
        folder / "tables.tex", "\n".join(latex(table) for table in tables if table and table.rows)
    )
    if data:
        data.to_csv(folder)
