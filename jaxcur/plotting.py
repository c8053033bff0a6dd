"""The look of every report's figures, and their files.

Nothing here uses pyplot, so a notebook's state stays as it is.
"""

import base64
import io
import math
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any, TypeVar

import matplotlib
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import EngFormatter, LogLocator, NullFormatter

from jaxcur.files import replacing, writing

# Okabe and Ito's colours, which people with colour blindness can tell apart.
COLOURS = ("#0072B2", "#E69F00", "#009E73", "#D55E00", "#000000", "#CC79A7", "#56B4E9", "#8C8C8C")
DASHES = ("-", "--", "-.", ":")
_SETTINGS: Any = {
    "text.parse_math": False,  # A name with dollar signs stays text.
    "text.usetex": False,
    "font.size": 9,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "legend.frameon": False,
    "pdf.fonttype": 42,
    # Otherwise a user's own settings would give a figure a new engine in `_fix_layout`.
    "figure.autolayout": False,
    "figure.constrained_layout.use": False,
}


_Drawing = TypeVar("_Drawing", bound=Callable[..., object])


def styled(function: _Drawing) -> _Drawing:
    """Decorates a function that draws or saves a figure."""
    return matplotlib.rc_context(_SETTINGS)(function)


def line_style(index: int) -> dict[str, Any]:
    """Returns a colour and a dash pattern that set line number `index` apart from the others."""
    return {"color": COLOURS[index % len(COLOURS)], "linestyle": DASHES[(index + index // 8) % 4]}


def log_counts(axes: Axes) -> None:
    """Gives the y axis a logarithmic scale, with labels such as 5k.

    Matplotlib's own labels for that scale are mathematics, which these figures do not parse.
    """
    axes.set_yscale("log")
    axes.yaxis.set_major_locator(LogLocator(subs=(1, 2, 5)))
    axes.yaxis.set_major_formatter(EngFormatter(sep=""))
    axes.yaxis.set_minor_formatter(NullFormatter())


def log_ranks(axes: Axes) -> None:
    """Gives the y axis a logarithmic scale for ranks, which start at 1."""
    axes.set_yscale("log")
    axes.set_ylim(0.8, max(12, axes.get_ylim()[1]))
    axes.yaxis.set_major_formatter("{x:g}")
    axes.yaxis.set_minor_formatter(NullFormatter())


def panels(count: int, columns: int, size: tuple[float, float]) -> tuple[Figure, list[Axes]]:
    """Returns a figure with `count` axes, each of `size` inches."""
    columns = min(columns, count)
    rows = math.ceil(count / columns)
    figure = Figure((size[0] * columns, size[1] * rows + 0.4), layout="constrained")
    return figure, [figure.add_subplot(rows, columns, index + 1) for index in range(count)]


@styled
def _fix_layout(figure: Figure) -> None:
    """Lays out a figure once for all of its files.

    Matplotlib draws a figure twice for each file while it has a layout engine, even "none".
    """
    if engine := figure.get_layout_engine():
        engine.execute(figure)
        figure.set_layout_engine(None)


def save(figure: Figure, folder: Path, name: str) -> None:
    """Writes a figure as both a PNG and a PDF file."""
    _fix_layout(figure)
    save_as(figure, folder / f"{name}.png")
    save_as(figure, folder / f"{name}.pdf")


@styled
def save_as(figure: Figure, path: Path) -> None:
    """Writes a figure in the format of the path's suffix. A PDF gets no date."""
    undated = {"CreationDate": None} if path.suffix.lower() == ".pdf" else None
    with writing(path), replacing(path) as partial:
        figure.savefig(partial, dpi="figure" if undated else 130, metadata=undated)


@styled
def data_url(figure: Figure) -> str:
    """Returns a figure as a PNG in a URL, so that a page needs no other file."""
    buffer = io.BytesIO()
    figure.savefig(buffer, format="png", dpi=100)
    return "data:image/png;base64," + base64.b64encode(buffer.getvalue()).decode()


def write_figures(folder: Path, figures: Mapping[str, Figure]) -> dict[str, str]:
    """Writes each figure as a PDF file, and returns each figure's `data_url` by its name."""
    urls = {}
    for name, figure in figures.items():
        _fix_layout(figure)
        urls[name] = data_url(figure)
        save_as(figure, folder / f"{name.replace('_', '-')}.pdf")
    return urls
