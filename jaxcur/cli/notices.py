"""What a command says beside its results. Each `ResultWarning` shows once, as a line."""

import contextlib
import glob
import re
import warnings
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

from jaxcur.errors import ResultWarning

shown: list[str] = []  # In the command that is running.
parting_words: Callable[[], str] = str  # What to show if it is interrupted.
typed = ""  # Its command line.
_DAMAGED_ENTRY = re.compile(r"Error reading persistent compilation cache entry for '([^']+)'")


@contextlib.contextmanager
def as_lines() -> Iterator[None]:
    from jaxcur import progress_bars  # It loads tqdm, which help does without.

    usual = warnings.showwarning

    def show(message: Warning | str, category: type[Warning], *rest: Any, **named: Any) -> None:
        if damaged := _DAMAGED_ENTRY.match(str(message)):
            _forget_compilations(damaged[1])
        elif not issubclass(category, ResultWarning):
            usual(message, category, *rest, **named)
        elif str(message) not in shown:
            shown.append(str(message))
            progress_bars.say(f"warning: {message}")

    shown.clear()
    with (
        warnings.catch_warnings(action="always", category=ResultWarning),
        progress_bars.explaining_waits(),
    ):
        warnings.showwarning = show
        yield


def _forget_compilations(name: str) -> None:
    """JAX never replaces an entry that was cut short. It is about to compile this one again."""
    import jax

    folder = Path(jax.config.jax_compilation_cache_dir)  # type: ignore[attr-defined]
    for entry in folder.glob(f"{glob.escape(name)}-*-cache"):
        with contextlib.suppress(OSError):
            entry.unlink()
