"""Format 2 kept one best agent, and no candidates to choose among at the end of the run."""

from typing import Any


def upgraded(header: dict[str, Any]) -> dict[str, Any]:
    """A run that had ended keeps the agent that it had chosen."""
    record = header["record"]
    best = record["best"]
    added = {
        "candidates": [[best, record["is_confirmed"]]] if best else [],
        "races": [],
        "chosen_at": record["steps"] if header["is_last"] else None,
    }
    return header | {"record": record | added}
