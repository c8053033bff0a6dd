"""Carries a replay buffer to the next stage, without the rows that were never filled."""

import warnings
from typing import Any

import numpy as np

_COUNTERS = ("pos", "full", "_current_ep_start")


def filled_part(buffer: Any) -> dict[str, Any]:
    """Returns the attributes that `refill` needs."""
    # With `optimize_memory_usage`, the row after the last holds its next observation.
    rows = buffer.buffer_size if buffer.full else buffer.pos + 1

    def trimmed(value: Any) -> Any:
        if isinstance(value, dict):
            return {key: trimmed(part) for key, part in value.items()}
        return value[:rows]

    def has_rows(value: Any) -> bool:
        if isinstance(value, dict):
            return bool(value) and all(map(has_rows, value.values()))
        return isinstance(value, np.ndarray) and value.shape[:2] == (
            buffer.buffer_size,
            buffer.n_envs,
        )

    state = vars(buffer)
    arrays = {name: trimmed(value) for name, value in state.items() if has_rows(value)}
    return arrays | {name: state[name] for name in _COUNTERS if name in state}


def transitions_in(part: dict[str, Any]) -> int:
    return part["rewards"].size


def refill(buffer: Any, part: dict[str, Any]) -> None:
    def copy_into(target: Any, source: Any) -> None:
        if isinstance(source, dict):
            for key, rows in source.items():
                copy_into(target[key], rows)
        else:
            target[: len(source)] = source

    for name, value in part.items():
        if name in _COUNTERS:
            setattr(buffer, name, value)
        else:
            copy_into(getattr(buffer, name), value)
    if hasattr(buffer, "truncate_last_trajectory"):  # Or HER would join two tasks' episodes.
        with warnings.catch_warnings(action="ignore", category=UserWarning):
            buffer.truncate_last_trajectory()
