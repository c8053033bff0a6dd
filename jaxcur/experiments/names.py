"""The bundled experiments. Kept apart from the loader, so that naming them imports no JAX."""

import os
from collections.abc import Iterable
from pathlib import Path

from jaxcur.errors import InputError, keyword

BUNDLED_FOLDER = Path(__file__).parent / "bundled"
PAPER_SIZED = ("gridworld-12", "gridworld-7", "blockdude-9", "blockdude-18")
BUNDLED = (*PAPER_SIZED, "mountaincar", "minigrid-doorkey", "minigrid-keycorridor")
TABULATED = (*PAPER_SIZED, "minigrid-doorkey")
STARTER = Path(__file__).parent / "starter.toml"
FAMILY_STARTER = STARTER.with_name("family_starter.toml")


def file_or_bundled(
    source: str | os.PathLike[str], kind: str, names: Iterable[str], suffix: str
) -> Path:
    """Returns the file `source` if there is one, and otherwise the bundled file of that name."""
    if os.path.isfile(source):
        return Path(source)
    try:
        return BUNDLED_FOLDER / f"{keyword(kind, str(source), names)}{suffix}"
    except InputError as error:
        raise InputError(f"no such file, and {error}") from None
