"""Tells an evaluator's progress bar what comes next."""

import contextlib
from collections.abc import Iterator
from typing import Any

from jaxcur.progress_bars import Bar


def expect(progress: object, total: int | None, unit: str = "curricula") -> None:
    """Tells jaxcur's own bar what comes next. A user's function is told nothing."""
    if isinstance(progress, Bar):
        progress.expect(total, unit)


@contextlib.contextmanager
def silenced(scorer: Any) -> Iterator[None]:
    """For look-ups of what has been counted already."""
    usual, scorer.progress = getattr(scorer, "progress", None), None
    try:
        yield
    finally:
        scorer.progress = usual


@contextlib.contextmanager
def shown(evaluator: Any, wanted: bool) -> Iterator[None]:
    """Gives an evaluator a bar for a while, if one is wanted, and ends any bar afterwards."""
    usual = evaluator.progress
    evaluator.progress = Bar() if wanted and not isinstance(usual, Bar) else usual
    try:
        yield
    finally:
        expect(evaluator.progress, None)
        evaluator.progress = usual
