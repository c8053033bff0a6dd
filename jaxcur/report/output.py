"""Tables as Markdown and LaTeX, in which users' text stays text."""

import re

import tabulate

from jaxcur.results.text import TextTable


def markdown(grid: TextTable) -> str:
    def escaped(text: str) -> str:
        return re.sub(r"([\\`*<>|&$~]|(?<![^\W_])_|_(?![^\W_])|(?<=\])\()", r"\\\1", text)

    rows = [list(map(escaped, row)) for row in grid.rows]
    table = tabulate.tabulate(
        rows, list(map(escaped, grid.header)), "github", disable_numparse=True
    )
    return f"### {escaped(grid.title)}\n\n{table}\n"


def latex(grid: TextTable) -> str:
    """Needs the booktabs package."""
    title = grid.title.translate(str.maketrans(tabulate.LATEX_ESCAPE_RULES))
    table = tabulate.tabulate(grid.rows, grid.header, "latex_booktabs", disable_numparse=True)
    return f"\\begin{{table}}\n\\centering\\small\n{table}\n\\caption{{{title}}}\n\\end{{table}}\n"
