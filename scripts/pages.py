"""What the scripts that write the pages of results/ share."""

import textwrap
from collections.abc import Sequence

from absl import flags

from jaxcur.text import listed

PAGE_ONLY = flags.DEFINE_bool(
    "page_only", False, "Writes the page from the saved trials, and trains nothing."
)


def paragraph(text: str) -> str:
    """Wraps a paragraph whose figures were computed, to the width of those written by hand."""
    return textwrap.fill(text, 100, break_on_hyphens=False, break_long_words=False) + "\n"


def names_or(names: Sequence[str], otherwise: str) -> str:
    """Joins names as "a, b and c", or returns `otherwise` if there are no names."""
    return listed(names) if names else otherwise
