"""The exceptions and the warning that jaxcur raises, and help with wording them."""

import difflib
import importlib
import pkgutil
import unicodedata
import warnings
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from types import ModuleType
from typing import Any


class InputError(ValueError):
    """A file, a flag or an argument is wrong.

    The message names the place, such as a task or a key, the cause, and often a remedy. The
    `jaxcur` command prints the message without a traceback.
    """


class NoSuchLevel(InputError):
    """An environment cannot generate a level with the given arguments.

    When this is raised for an easier variant of a task, the variant is left out of the family.
    """


class TrainingError(RuntimeError):
    """Training began, and could not go on.

    Typical causes are an exception in a learner or an environment, a worker that died, and a full
    disk. Results and checkpoints that were already written to a store or a folder are kept.
    """


class NotFinite(TrainingError):
    """An environment has returned NaN or an infinity, which no agent can learn from.

    The exception's argument is the start of the message, and says which number was not finite.
    """

    def __str__(self) -> str:
        return (
            f"{self.args[0]} NaN or infinite, which no agent can learn from; check the environment"
        )

    def __repr__(self) -> str:
        return f"NotFinite({str(self)!r})"


class ResultWarning(UserWarning):
    """A run goes on, but its numbers may not mean what they seem to.

    For example, no policy can reach the threshold, or an agent's weights have diverged. To make
    such doubts fatal, call `warnings.simplefilter("error", jaxcur.ResultWarning)`.
    """


def warn(message: str) -> None:
    """Issues a `ResultWarning`."""
    warnings.warn(message, ResultWarning, stacklevel=3)


@contextmanager
def located(place: object) -> Iterator[None]:
    """Puts `place` in front of the message of any `InputError` that is raised in the block."""
    try:
        yield
    except InputError as error:
        raise InputError(f"{place}: {error}") from None


def unknown(kind: str, name: object, known: Iterable[str]) -> InputError:
    """Returns the error for a name that is not among `known`. It suggests the nearest name."""
    known = list(known)
    lowered = {option.lower(): option for option in known}
    nearest = difflib.get_close_matches(str(name).lower(), lowered, n=1)
    hint = (
        f"did you mean {lowered[nearest[0]]!r}?" if nearest else f"choose from {', '.join(known)}"
    )
    return InputError(f"unknown {kind} {name!r}; {hint}")


def keyword(kind: str, text: str, known: Iterable[str]) -> str:
    """Returns the member of `known` that `text` spells, in any case and with - or _."""
    spellings = {name.lower().replace("-", "_"): name for name in known}
    typed = str(text).strip().lower().replace("-", "_")
    if typed not in spellings:
        raise unknown(kind, text, spellings.values())
    return spellings[typed]


def clean_name(name: str) -> str:
    """Returns one spelling for a task's name: keyboards encode accents in two ways."""
    return unicodedata.normalize("NFC", str(name)).strip()


def import_named(label: str, name: str, *, default_module: str | None = None) -> Any:
    """Imports the object that a user has named as "package.module:Name".

    Args:
      label: What stands before the name in the error's message, such as "teacher".
      name: The name as the user wrote it.
      default_module: The module in which to look for a bare "Name".

    Returns:
      The class, function or other object of that name.

    Raises:
      InputError: If there is no such object, or its module raises an exception.
    """
    path = name.strip()
    if default_module and ":" not in path and "." not in path:
        path = f"{default_module}:{path}"
    try:
        return pkgutil.resolve_name(path)
    except Exception as error:  # Importing runs the user's code.
        raise InputError(f"{label} {name!r} cannot be imported: {error!r}") from None


def import_extra(module: str, extra: str) -> ModuleType:
    """Imports a module that comes with an optional extra, or says how to install the extra."""
    try:
        return importlib.import_module(module)
    except ImportError as error:
        raise InputError(
            f"this needs the optional extra {extra!r} ({error}); "
            f"in a checkout of jaxcur, run: pip install '.[{extra}]'"
        ) from None
