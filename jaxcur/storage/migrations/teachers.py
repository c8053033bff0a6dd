"""Saved teachers of earlier formats. Each function converts one format to the next."""

import ast
from collections.abc import Mapping
from typing import Any

import numpy as np

from jaxcur.storage.archive import Arrays, prefixed

_MOST_REPLAYED = 4096
_ADR = {"queue": 16, "high": 0.75, "low": 0.1}
_SETTINGS: dict[str, dict[str, Any]] = {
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

_OF_AUTO = "method/model.covariance"  # A subclass has it too.


def teacher_from_1(old: Arrays, method: str, axes: Mapping[str, int]) -> dict[str, np.ndarray]:
    """Returns a teacher's arrays as format 2 names them.

    Format 1 named a teacher's arrays after Python attributes, and held none of its settings.

    Args:
      old: The arrays of format 1.
      method: The teaching method's name. A user's own method is still saved by its attributes.
      axes: The size of each of the family's axes.
    """
    arrays = {
        name.replace("scales/_threshold", "scales/threshold"): array
        for name, array in old.items()
        if name not in (*_OF_HISTORY, "proposed_numbers")
    }
    arrays["history/in_target"] = np.zeros_like(old["history/recent"])
    is_auto = method == "auto" or "method/learnability.scores.means" in old  # Or a subclass.
    if (is_auto or "method/scores.means" in old) and old["results"].size:
        # Their last column was a value error, and is now what learnability is found from.
        arrays["results"] = np.column_stack([old["results"][:, :-1], old["results"][:, -3]])
    if is_auto:
        kept = {name: array for name, array in arrays.items() if not name.startswith("method/")}
        return kept | ({"replay": _known_to_auto(old, list(axes.values()))} if axes else {})
    if "method/edges" in old and "method/totals" in old:
        arrays |= {f"method/{n}": np.empty((2, 0)) for n in ("sides", "side_counts", "side_totals")}
    if method not in _SETTINGS:
        return arrays
    settings = {name: np.array(value) for name, value in _SETTINGS[method].items()}
    if method == "plr" and "level" in axes:
        settings["staleness"] = np.array(0.3)
    kept = {
        n.replace("._decay", ".decay"): x for n, x in arrays.items() if not n.endswith(_OF_METHODS)
    }
    return kept | prefixed("method/", settings)


def _known_to_auto(old: Arrays, shape: list[int]) -> np.ndarray:
    """Returns episodes that tell today's `auto` as much: rows of a place, a score and steps."""
    if "method/edges" in old:  # On a very large family it was ADR, whose box is what was won.
        edges = old["method/edges"]
        if not edges.any():
            return np.empty((0, len(edges) + 2))
        places = np.random.default_rng(0).integers(edges + 1, size=(256, len(edges)))
        return np.column_stack([places, np.full(256, _ADR["high"]), np.ones(256)])
    lengths, counts = old["method/lengths.means"], old["method/lengths.weights"]
    rows = np.repeat(np.arange(len(counts)), np.ceil(counts).clip(0, 10).astype(int))
    rows = np.random.default_rng(0).permutation(rows)[:_MOST_REPLAYED]
    scores = old["method/learnability.scores.means"][rows]
    return np.column_stack([*np.unravel_index(rows, shape), scores, lengths[rows]])


def sizes_of(axes: Mapping[str, Any]) -> dict[str, int]:
    """Returns the size of each axis, from the axes of a saved family."""
    return {
        name: len(ast.literal_eval(axis)) if isinstance(axis, str) else axis["range"][2]
        for name, axis in axes.items()
    }


def teacher_from_2(old: Arrays) -> dict[str, np.ndarray]:
    """Returns the arrays of format 3. Each `auto` gets no neighbourhood, and so acts as before.

    In format 2, `auto` did not remember its latest episodes.
    """
    prefixes = (name.removesuffix(_OF_AUTO) for name in old if name.endswith(_OF_AUTO))
    return {**old, **{f"{prefix}method/neighbourhood": np.array("none") for prefix in prefixes}}
