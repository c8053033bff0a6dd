"""In tables and stores of format 1, an experiment had one final task, and the paper's space."""

from collections.abc import Mapping
from typing import Any


def upgraded(outline: Mapping[str, Any]) -> dict[str, Any]:
    """Returns the outline with the keys that format 1 lacked. A later outline is unchanged."""
    finals: dict[str, Any] = {"other_finals": [], "most_steps": [], "jumpstart_steps": []}
    return {**finals, "total_steps": None, "durations": [1], "repeats": False, "mix": 1, **outline}
