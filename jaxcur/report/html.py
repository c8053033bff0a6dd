"""Fills the HTML templates. Whatever goes in is escaped."""

from pathlib import Path

import jinja2

from jaxcur.files import write_text


def write_page(folder: Path, template: str, **content: object) -> None:
    environment = jinja2.Environment(loader=jinja2.PackageLoader("jaxcur.report"), autoescape=True)
    write_text(folder / "report.html", environment.get_template(template).render(content))
