"""Sarsa(λ)'s greedy policy, from arrays alone."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from jaxcur.envs.task import Task
from jaxcur.learners.actors import Actor
from jaxcur.learners.features import inputs_of
from jaxcur.learners.sarsa.tiles import (
    TileLayer,
    clipping_of,
    hashed_places,
    normalize,
    tile_coordinates,
)


def tile_arrays(
    task: Task, layers: Sequence[TileLayer], weights: Sequence[np.ndarray]
) -> dict[str, np.ndarray]:
    """Takes each layer's [slots, actions] weights."""
    # Listed states are coded in float64, and others in compiled code.
    number = np.float64 if task.listing else np.float32
    bounds = np.array([[v.low, v.high] for v in inputs_of(task).values()], number)
    arrays = {"columns": np.array(list(inputs_of(task))), "low": bounds[:, 0], "high": bounds[:, 1]}
    arrays["clipping"] = clipping_of(task).astype(number)
    for index, (layer, own) in enumerate(zip(layers, weights, strict=True)):
        described = layer.described(task) | {"weights": own}
        described["widths"] = described["widths"].astype(number)
        arrays |= {f"{index}/{name}": array for name, array in described.items()}
    return arrays


class TileActor(Actor):
    def __init__(self, header: Mapping[str, Any], arrays: Mapping[str, np.ndarray]) -> None:
        super().__init__(header, arrays)
        self.outputs = arrays["0/weights"].shape[1]

    def _values(self, layer: int, normalized: np.ndarray) -> np.ndarray:
        widths, strides, listed, hashed, weights = (
            self._arrays[f"{layer}/{name}"]
            for name in ("widths", "strides", "listed", "hashed", "weights")
        )
        tilings, size = len(listed), len(weights) // len(listed)
        tiles = tile_coordinates(normalized.astype(widths.dtype) / widths, tilings)
        sums = (tiles.astype(np.uint64) * strides).sum(axis=1, dtype=np.uint64)
        known = np.ones(tilings, bool)
        if listed.size:  # A tile that no task can reach has no weights.
            places = (listed == sums[:, None]).argmax(axis=1)
            known = (listed == sums[:, None]).any(axis=1)
        else:
            places = hashed_places(sums.astype(np.uint32), size) if hashed else sums
        return weights[(np.arange(tilings) * size + places.astype(int))[known]].sum(axis=0)

    def act(self, variables: np.ndarray, masks: Any = None) -> np.ndarray:
        return np.array(list(map(self._act, variables)))

    def _act(self, observation: np.ndarray) -> Any:
        arrays, layers = self._arrays, range(self.header["layers"])
        raw = np.clip(observation[arrays["columns"]], *arrays["clipping"])
        normalized = normalize(raw, arrays["low"], arrays["high"])
        return np.argmax(sum(self._values(layer, normalized) for layer in layers))
