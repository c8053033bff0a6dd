"""The exceptions and the warning that jaxcur raises, and help with wording them."""

import difflib
import importlib
import unicodedata
import warnings
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from types import ModuleType


class InputError(ValueError):
    """A file, flag or argument is wrong. The message names the cause and the place."""


class NoSuchLevel(InputError):
    """An environment has no level with these arguments."""


class TrainingError(RuntimeError):
    """A run could not go on. Whatever had finished is kept."""


class NotFinite(TrainingError):
    """An environment has given a number that no agent can learn from."""

    def __str__(self) -> str:
        return (
            f"{self.args[0]} NaN or infinite, which no agent can learn from; check the environment"
        )

    def __repr__(self) -> str:
        return f"NotFinite({str(self)!r})"


class ResultWarning(UserWarning):
    """A run goes on, but its numbers may not mean what they seem to."""


def warn(message: str) -> None:
    warnings.warn(message, ResultWarning, stacklevel=3)


@contextmanager
def located(place: object) -> Iterator[None]:
    """Puts `place` in front of any `InputError` raised inside."""
    try:
        yield
    except InputError as error:
        raise InputError(f"{place}: {error}") from None


def unknown(kind: str, name: object, known: Iterable[str]) -> InputError:
    """Returns the error for a name that is not among `known`, with the nearest one."""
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


def import_extra(module: str, extra: str) -> ModuleType:
    """Imports a module that comes with an optional extra."""
    try:
        return importlib.import_module(module)
    except ImportError as error:
        raise InputError(
            f"this needs the optional extra {extra!r} ({error}); "
            f"in a checkout of jaxcur, run: pip install '.[{extra}]'"
        ) from None
