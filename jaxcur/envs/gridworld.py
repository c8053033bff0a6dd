"""GridWorld: walk to the treasure, past fires and pits."""

import dataclasses
import re
from collections.abc import Iterable, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from scipy import ndimage

from jaxcur.envs import maps
from jaxcur.envs.protocol import Variable, frozen
from jaxcur.validation import Fraction, Schema, validated
from jaxcur.xla.arrays import Array, Tree

_SIGHT = 2
_SPAN = range(-_SIGHT, _SIGHT + 1)
# Hazards fill their slots in this order: from the bottom row up, left to right.
_IN_SIGHT = [(dx, dy) for dy in _SPAN for dx in _SPAN if abs(dx) + abs(dy) <= _SIGHT]
_MOVES = np.array([[0, 1], [0, -1], [1, 0], [-1, 0]], np.int32)


class _GridParameters(Schema):
    slip: Fraction


@frozen
class GridState:
    position: Array  # [2]


@frozen
class GridWorld(maps.GridMap):
    """A map on which the agent walks to a treasure, past fires and pits. Build one with `from_map`.

    A move pays -1, or -250 beside a fire, -500 in a fire, -2500 in a pit and 200 at the treasure.
    A pit or the treasure ends the episode. The agent sees the offset to the treasure, and the
    offsets to the fires and pits within two moves.
    """

    cells: Array  # [X, Y] character codes, padded
    size: Array  # [2] before padding
    start: Array  # [2]
    treasure: Array  # [2]
    rewards: Array  # [X, Y] for ending a move there
    hazards: Array  # [X, Y, 2 * slots] offsets of the fires and then the pits in sight
    fire_slots: Array  # []
    slip: float

    actions = ("north", "south", "east", "west")
    task_keys = ("variables",)

    @classmethod
    def from_map(
        cls, map: str | Sequence[str], slip: float = 0.0, variables: Iterable[str] = ()
    ) -> "GridWorld":
        """Builds a domain from a map.

        Args:
          map: Text with a line for each row, or a list of rows, from the top down. `.` is free,
            `#` solid, `A` the start, `T` the treasure, `F` a fire and `P` a pit.
          slip: The probability that a uniformly random action replaces the chosen action.
          variables: Names such as "fire3.x", which then exist even if so many are never in sight.

        Returns:
          The domain.

        Raises:
          InputError: If the map is ragged, too large, has an unknown cell, or does not have exactly
            one start and one treasure, or if `slip` is not from 0 to 1.
        """
        grid = maps.parse_map(map, ".#ATFP")
        start = maps.find_one(grid, "A", "start")
        fire = grid == "F"
        pit = grid == "P"
        regions, _ = ndimage.label(~np.isin(grid, list("#TP")))
        reachable = ndimage.binary_dilation(regions == regions[*start]) & (grid != "#")
        fires = _sightings(fire, reachable, _slots_named("fire", variables))
        pits = _sightings(pit, reachable, _slots_named("pit", variables))
        rewards = np.select(
            [grid == "T", pit, fire, ndimage.binary_dilation(fire)], [200, -2500, -500, -250], -1
        )
        return cls(
            cells=maps.encode(grid),
            size=np.array(grid.shape, np.int32),
            start=start,
            treasure=maps.find_one(grid, "T", "treasure"),
            rewards=maps.padded(rewards.astype(np.float32)),
            hazards=maps.padded(np.concatenate([fires, pits], axis=-1)),
            fire_slots=np.array(fires.shape[-1] // 2, np.int32),
            slip=validated(_GridParameters, {"slip": slip}).slip,
        )

    @property
    def variables(self) -> list[Variable]:
        """The x and y offsets to the treasure, and to each fire and pit that can be in sight."""
        pit_slots = self.hazards.shape[-1] // 2 - int(self.fire_slots)
        treasure = [
            Variable(f"treasure.{axis}", int(at - size + 1), int(at), 0.5, fit=True)
            for axis, at, size in zip("xy", self.treasure, self.size, strict=True)
        ]
        return treasure + [
            Variable(f"{kind}{slot + 1}.{axis}", -_SIGHT, _SIGHT, 0.25)
            for kind, slots in [("fire", int(self.fire_slots)), ("pit", pit_slots)]
            for slot in range(slots)
            for axis in "xy"
        ]

    def reset(self, key: jax.Array) -> GridState:
        """Starts an episode at `A`.

        Args:
          key: A JAX random key, which is not used.

        Returns:
          The first state.
        """
        return GridState(position=jnp.asarray(self.start))

    def step(
        self, key: jax.Array, state: GridState, action: jax.Array
    ) -> tuple[GridState, jax.Array, jax.Array]:
        """Moves by one cell, unless a solid cell or the edge is in the way.

        Args:
          key: A JAX random key, which decides whether the agent slips.
          state: One state, from `reset` or `step`.
          action: [] an index into `actions`.

        Returns:
          The next state, the reward, and whether that state is terminal.
        """
        if self.slip:
            luck, direction = jax.random.uniform(key, (2,), jnp.float32)
            action = jnp.where(luck < self.slip, (4 * direction).astype(jnp.int32), action)
        cells = jnp.asarray(self.cells)
        target = jnp.clip(state.position + jnp.asarray(_MOVES)[action], 0, self.size - 1)
        position = jnp.where(cells[*target] == ord("#"), state.position, target)
        terminal = (cells[*position] == ord("T")) | (cells[*position] == ord("P"))
        return GridState(position=position), jnp.asarray(self.rewards)[*position], terminal

    def observe(self, state: GridState) -> jax.Array:
        """Observes a state.

        Args:
          state: One state, from `reset` or `step`.

        Returns:
          [variables] offsets in cells, with NaN where fewer fires or pits are in sight.
        """
        treasure = (self.treasure - state.position).astype(jnp.float32)
        return jnp.concatenate([treasure, jnp.asarray(self.hazards)[*state.position]])

    def agent_defaults(self) -> dict[str, Any]:
        # Fewer tilings suit these maps. A subclass may observe anything.
        tilings = {"tilings": 4} if type(self) is GridWorld else {}
        return {"reward_scale": 0.01, **tilings}

    def own_keys(self) -> dict[str, Any]:
        return {"map": maps.map_rows(self.grid), "slip": self.slip}

    def succeeded(self, state: GridState, reward: Tree, terminal: Tree) -> Tree:
        return terminal & (reward > 0)

    def without_noise(self) -> "GridWorld":
        """Returns the task without slipping, which has the same reachable states."""
        return dataclasses.replace(self, slip=0.0) if self.slip else self

    def at_goal(self, states: GridState) -> np.ndarray:
        return np.asarray((states.position == self.treasure[None]).all(-1))


def _slots_named(kind: str, variables: Iterable[str]) -> int:
    matches = [re.fullmatch(kind + r"([0-9]{1,2})\.[xy]", name) for name in variables]
    return min(max((int(match[1]) for match in matches if match), default=0), len(_IN_SIGHT))


def _sightings(hazard: np.ndarray, reachable: np.ndarray, least_slots: int) -> np.ndarray:
    """Returns [x, y, 2 * slots] offsets of the hazards in sight, with NaN in unfilled slots."""
    width, height = hazard.shape
    bordered = np.pad(hazard, _SIGHT)
    offsets = np.full((width, height, len(_IN_SIGHT), 2), np.nan, np.float32)
    filled = np.zeros(hazard.shape, int)
    for dx, dy in _IN_SIGHT:
        xs, ys = np.nonzero(bordered[_SIGHT + dx :, _SIGHT + dy :][:width, :height])
        offsets[xs, ys, filled[xs, ys]] = dx, dy
        filled[xs, ys] += 1
    slots = max(least_slots, filled[reachable].max())
    return offsets[:, :, :slots].reshape(width, height, 2 * slots)
