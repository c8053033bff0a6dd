"""Saved tables and `AskTell` states of earlier formats."""

import re
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

from jaxcur.errors import warn


def outline_from_1(outline: Mapping[str, Any]) -> dict[str, Any]:
    """Returns the outline with the keys that format 1 lacked. A later outline is unchanged.

    In tables and stores of format 1, an experiment had one final task, and the paper's space.
    """
    finals: dict[str, Any] = {"other_finals": [], "most_steps": [], "jumpstart_steps": []}
    return {**finals, "total_steps": None, "durations": [1], "repeats": False, "mix": 1, **outline}


def state_from_1(lines: Sequence[bytes], path: Path) -> Iterator[bytes]:
    """Yields the lines after a state file's header, as format 2 would hold them.

    Format 1 recorded no experiment, and let a trial cost no steps at all.
    """
    for number, line in enumerate(lines, 2):
        # After a full disk, the next record was written behind a partial record.
        if start := max(0, line.rfind(b'{"curriculum": ')):
            warn(f"state {path}: line {number} has lost a value, which is asked again")
        yield re.sub(rb'"steps": 0\}\s*$', b'"steps": 0, "free": true}', line[start:])
