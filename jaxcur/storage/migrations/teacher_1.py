"""Format 1 named a teacher's arrays after Python attributes, and held none of its settings."""

from typing import Any

import numpy as np

from jaxcur.storage.archive import Arrays, prefixed

_ADR = {"queue": 16, "high": 0.75, "low": 0.1}
_SETTINGS: dict[str, dict[str, Any]] = {
    "auto": {
        **{"final_share": 0.8, "length_power": 0.5},
        **{"learnability.floor": 0.01, "progress.exploration": 0.2},
        **{f"adr.{name}": value for name, value in _ADR.items()},
    },
    "adr": _ADR,
    "learnability": {"floor": 0.01},
    "progress": {"exploration": 0.2},
    "plr": {"temperature": 0.1, "staleness": 0.1, "replay": "none"},
    "alp_gmm": {"window": 250, "most_gaussians": 10, "uniform_share": 0.2, "remembered": 4096},
    "currot": {"level": 0.8, "radius": 1.0, "bandwidth": 0.3, "period": 50, "count": 64},
}
# These follow from the family.
_OF_METHODS = ("_strides", "_scale", "_unit", "_target")
_OF_HISTORY = tuple(
    f"history/{n}" for n in ("sizes", "firsts", "easiest_row", "final_row", "tasks")
)


def upgraded(old: Arrays, method: str, *, has_levels: bool) -> dict[str, np.ndarray]:
    """A `method` that is the user's own is still saved by its attributes."""
    arrays = {
        name.replace("scales/_threshold", "scales/threshold"): array
        for name, array in old.items()
        if name not in _OF_HISTORY
    }
    if method not in _SETTINGS:
        return arrays
    method = "adr" if "method/edges" in old else method  # As `auto` is, on a very large family.
    settings = {name: np.array(value) for name, value in _SETTINGS[method].items()}
    if method == "plr" and has_levels:
        settings["staleness"] = np.array(0.3)
    kept = {
        n.replace("._decay", ".decay"): x for n, x in arrays.items() if not n.endswith(_OF_METHODS)
    }
    return kept | prefixed("method/", settings)
