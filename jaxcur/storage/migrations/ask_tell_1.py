"""Format 1 recorded no experiment, and let a trial cost no steps at all."""

import re
from collections.abc import Iterator, Sequence
from pathlib import Path

from jaxcur.errors import warn


def upgraded(lines: Sequence[bytes], path: Path) -> Iterator[bytes]:
    """Yields the lines after a state file's header, as format 2 would hold them."""
    for number, line in enumerate(lines, 2):
        # After a full disk, the next record was written behind a partial record.
        if start := max(0, line.rfind(b'{"curriculum": ')):
            warn(f"state {path}: line {number} has lost a value, which is asked again")
        yield re.sub(rb'"steps": 0\}\s*$', b'"steps": 0, "free": true}', line[start:])
