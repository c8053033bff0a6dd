"""Shows each `ResultWarning` once, as a line of the command's own."""

import contextlib
import sys
import warnings
from collections.abc import Iterator
from typing import Any

from jaxcur.errors import ResultWarning

shown: list[str] = []  # In the command that is running.


@contextlib.contextmanager
def as_lines() -> Iterator[None]:
    usual = warnings.showwarning

    def show(message: Warning | str, category: type[Warning], *rest: Any, **named: Any) -> None:
        if not issubclass(category, ResultWarning):
            usual(message, category, *rest, **named)
        elif str(message) not in shown:
            shown.append(str(message))
            print(f"jaxcur: warning: {message}", file=sys.stderr)

    shown.clear()
    with warnings.catch_warnings(action="always", category=ResultWarning):
        warnings.showwarning = show
        yield
