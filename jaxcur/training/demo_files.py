"""Reads the episodes in a JSON or JSON Lines file of demonstrations."""

import json
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from jaxcur import limits
from jaxcur.errors import InputError
from jaxcur.files import read_bytes


def located_episodes(path: Path) -> list[tuple[str, Any]]:
    """Returns each episode as it is written, after its place in the file for messages."""
    data = read_bytes(path, limits.DEMO_BYTES, "use fewer episodes, or Minari")
    if path.suffix.lower() == ".jsonl":
        return list(_of_lines(data))
    try:
        episodes = _parsed(data, first_line=1)
    except InputError as error:
        if _starts_with_a_whole_line(data):
            raise InputError(f"{error}; JSON Lines need the suffix .jsonl") from None
        raise
    listed = episodes if isinstance(episodes, list) else [episodes]
    return [(f"episode {number}", episode) for number, episode in enumerate(listed, 1)]


def _of_lines(data: bytes) -> Iterator[tuple[str, Any]]:
    count = 0
    for number, line in enumerate(data.splitlines(), 1):
        if line.strip():
            count += 1
            yield f"episode {count}, on line {number}", _parsed(line, first_line=number)


def _parsed(data: bytes, first_line: int) -> Any:
    try:
        return json.loads(data)
    except json.JSONDecodeError as error:
        line, cause = first_line + error.lineno - 1, f"{error.msg} (column {error.colno})"
    except UnicodeDecodeError as error:
        line, cause = first_line + data.count(b"\n", 0, error.start), "it is not UTF-8"
    except (ValueError, RecursionError):
        line, cause = first_line, "what starts there is nested too deeply, or a number is too long"
    raise InputError(f"it is not JSON at line {line}: {cause}")


def _starts_with_a_whole_line(data: bytes) -> bool:
    try:
        return isinstance(json.loads(data.lstrip().partition(b"\n")[0]), dict)
    except (ValueError, RecursionError):
        return False
