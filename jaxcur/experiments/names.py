"""The bundled experiments. Kept apart from the loader, so that naming them imports no JAX."""

import importlib.util
import os
import re
from collections.abc import Iterable
from pathlib import Path

from jaxcur.errors import InputError, import_extra, keyword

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


def names_a_level(source: str | os.PathLike[str]) -> bool:
    """Whether this is a MiniGrid id, with or without its prefix and version, and no file."""
    if not isinstance(source, str) or os.path.isfile(source) or source.lower() in BUNDLED:
        return False
    if not re.fullmatch(r"[A-Z][\w-]*", source):
        return False
    if source.startswith("MiniGrid-") or not importlib.util.find_spec("minigrid"):
        return source.startswith("MiniGrid-")
    import_extra("minigrid", "minigrid")
    ids = import_extra("gymnasium", "minigrid").registry
    return any(name in ids for name in (f"MiniGrid-{source}", f"MiniGrid-{source}-v0"))
