"""What a command consists of, and what a running command says beside its results."""

import contextlib
import glob
import re
import shlex
import warnings
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any, Literal, NamedTuple

from absl import flags

from jaxcur.errors import ResultWarning

_DAMAGED_ENTRY = re.compile(r"Error reading persistent compilation cache entry for '([^']+)'")


class Notices:
    """What one run of a command says beside its results.

    Attributes:
      command_line: The command as it was typed, which a report repeats.
      shown: The text of each `ResultWarning` that has been shown.
    """

    def __init__(self, argv: Sequence[str]) -> None:
        self.command_line = shlex.join(["jaxcur", *argv])
        self.shown: list[str] = []
        self._parting_words: Callable[[], str] = lambda: ""

    def on_interrupt(self, parting_words: Callable[[], str]) -> None:
        """From now on, has `interruption` end with the text that `parting_words` returns."""
        self._parting_words = parting_words

    def interruption(self) -> str:
        """Returns the line to show if the user interrupts the command now."""
        return f"jaxcur: interrupted; {self._parting_words()}".rstrip("; ")

    @contextlib.contextmanager
    def as_lines(self) -> Iterator[None]:
        """During the block, shows each `ResultWarning` once as a line, and explains long waits."""
        from jaxcur import progress_bars  # Importing it loads tqdm.

        usual = warnings.showwarning

        def show(message: Warning | str, category: type[Warning], *rest: Any, **named: Any) -> None:
            if damaged := _DAMAGED_ENTRY.match(str(message)):
                _forget_compilations(damaged[1])
            elif not issubclass(category, ResultWarning):
                usual(message, category, *rest, **named)
            elif str(message) not in self.shown:
                self.shown.append(str(message))
                progress_bars.say(f"warning: {message}")

        with (
            warnings.catch_warnings(action="always", category=ResultWarning),
            progress_bars.explaining_waits(),
        ):
            warnings.showwarning = show
            yield


class Command(NamedTuple):
    """One of the commands of `jaxcur`.

    Attributes:
      description: The help text, wrapped already. Its first line is the summary in the list of
        commands, and examples follow that line.
      argument: What the usage line calls the positional argument.
      how_many: How many such arguments there are: 1, "?" for at most one, or "*" for any number.
      define: Adds the command's flags to an empty set of flags.
      run: Runs the command, with its parsed flags and its positional arguments.
    """

    description: str
    argument: str
    how_many: Literal[1, "?", "*"]
    define: Callable[[flags.FlagValues], None]
    run: Callable[[flags.FlagValues, list[str], Notices], None]


def _forget_compilations(name: str) -> None:
    """Deletes a function's damaged entries from JAX's cache, since JAX never replaces them."""
    import jax

    folder = Path(jax.config.jax_compilation_cache_dir)  # type: ignore[attr-defined]
    for entry in folder.glob(f"{glob.escape(name)}-*-cache"):
        with contextlib.suppress(OSError):
            entry.unlink()
