"""Action values with lazy eligibility traces.

The textbook update, `z = γλ z + φ; w += δ z`, touches every weight at every step. Instead, keep
`w = base + gain * trace` with one scalar `gain`. With `scale = (γλ)^t`, a step is

    base -= (gain / scale) φ;  trace += φ / scale;  gain += δ scale

which touches only the features φ. A fold adds `gain * trace` to `base` and restarts the gain at 0.
Both classes here store `base` and `trace` side by side along an axis of length 2.
"""

import dataclasses
import functools
import operator
from collections.abc import Callable
from typing import Any, Protocol

import jax
import jax.numpy as jnp
import numpy as np

from jaxcur.agents.indexing import count_up, get, put
from jaxcur.agents.rules import Rules

Table = Any  # What changes while an agent learns.


class Traces(Protocol):
    def open(self, start: jax.Array) -> Table:
        """Returns the table of an agent that enters the task."""

    def close(self, table: Table) -> jax.Array:
        """Returns what the engine needs to update the agent's layers."""

    def values(self, table: Table, features: Any, gain: Any) -> list[jax.Array]:
        """Returns the value of each action."""

    def value(self, table: Table, features: Any, action: Any, gain: Any) -> jax.Array: ...

    def mark(self, table: Table, features: Any, action: Any, t: Any, base: Any, trace: Any) -> Table:
        """Adds the features of step `t`, times the two factors."""

    def fold(self, table: Table, gain: Any, t: Any, scale: Any, goes_on: Any) -> Table:
        """Folds after `t` steps. The traces are scaled if the episode goes on, else cleared."""


def pick(values: list[jax.Array], action: Any) -> jax.Array:
    chosen = values[0]
    for other, value in enumerate(values[1:], 1):
        chosen = jnp.where(action == other, value, chosen)
    return chosen


def _pair(base: Any, trace: Any) -> jax.Array:
    """Returns [2, 1]. Unlike `stack`, this fuses into the loop that uses it."""
    return jnp.where(jnp.arange(2)[:, None] == 0, base, trace)


@dataclasses.dataclass(frozen=True)
class StateTraces:
    """Learns in state space, at a cost that does not depend on the layers.

    φ is a row of `overlap`: the step size times the tiles that two states share. The table holds
    the values, [A, 2, S], and in a source task the summed updates of each action and state too.
    """

    rules: Rules
    overlap: jax.Array  # [groups, S, S]
    group: jax.Array

    def open(self, start: jax.Array) -> Table:
        values = jnp.stack([start, jnp.zeros_like(start)], axis=1)
        return (values,) if self.rules.evaluation else (values, jnp.zeros_like(values))

    def close(self, table: Table) -> jax.Array:
        return table[1][:, 0]

    def values(self, table: Table, features: Any, gain: Any) -> list[jax.Array]:
        return [self.value(table, features, action, gain) for action in range(self.rules.actions)]

    def value(self, table: Table, features: Any, action: Any, gain: Any) -> jax.Array:
        return get(table[0], action, 0, features) + gain * get(table[0], action, 1, features)

    def mark(self, table: Table, features: Any, action: Any, t: Any, base: Any, trace: Any) -> Table:
        row = get(self.overlap, self.group, features)
        values = put(table[0], get(table[0], action) + _pair(base, trace) * row[None], action)
        if self.rules.evaluation:
            return (values,)
        updates = table[1]
        for half, factor in enumerate([base, trace]):
            place = action, half, features
            updates = put(updates, get(updates, *place) + factor, *place)
        return values, updates

    def fold(self, table: Table, gain: Any, t: Any, scale: Any, goes_on: Any) -> Table:
        keep = jnp.where(goes_on, scale, 0)
        return tuple(
            jnp.stack([part[:, 0] + gain * part[:, 1], keep * part[:, 1]], axis=1) for part in table
        )


@dataclasses.dataclass(frozen=True)
class WeightTraces:
    """Learns on the weights, at a cost that depends only on the number of active tiles.

    Features are [layers, tilings] slots. The table holds the weights, [slots, 2, A], and a ring of
    the latest steps' features and actions, so that a fold revisits only what the episode touched.
    """

    rules: Rules
    step_size: jax.Array
    layers: jax.Array  # How many rows of the features are in use.
    shape: tuple[int, int]  # Of the features.

    @property
    def _lanes(self) -> int:
        """The actions, padded so that a slot is a whole number of vector registers."""
        return -(-self.rules.actions // 4) * 4

    def open(self, start: jax.Array) -> Table:
        weights = jnp.pad(start[:, None], [(0, 0), (0, 1), (0, self._lanes - self.rules.actions)])
        ring = min(self.rules.max_steps, self.rules.trace_horizon + self.rules.fold_period)
        return weights, jnp.zeros((ring, *self.shape), jnp.uint32), jnp.zeros(ring, jnp.uint32)

    def close(self, table: Table) -> jax.Array:
        return table[0][:, 0, : self.rules.actions]

    def values(self, table: Table, features: Any, gain: Any) -> list[jax.Array]:
        def add_layer(layer: jax.Array, total: jax.Array) -> jax.Array:
            rows = [get(table[0], get(features, layer, k)) for k in range(self.shape[1])]
            return total + functools.reduce(operator.add, rows)

        total = count_up(0, self.layers, add_layer, jnp.zeros((2, self._lanes), jnp.float32))
        return [total[0, action] + gain * total[1, action] for action in range(self.rules.actions)]

    def value(self, table: Table, features: Any, action: Any, gain: Any) -> jax.Array:
        return pick(self.values(table, features, gain), action)

    def mark(self, table: Table, features: Any, action: Any, t: Any, base: Any, trace: Any) -> Table:
        weights, seen, taken = table
        place = t % np.uint32(len(taken))
        weights = self._add(weights, features, action, base, trace)
        return weights, put(seen, features, place), put(taken, action, place)

    def fold(self, table: Table, gain: Any, t: Any, scale: Any, goes_on: Any) -> Table:
        weights, seen, taken = table
        ring = np.uint32(len(taken))

        def fold_step(place: jax.Array, weights: jax.Array) -> jax.Array:
            # Clearing the trace makes a second visit to a slot harmless.
            return self._update(
                weights, get(seen, place), lambda row: _pair((row[0] + gain * row[1])[None], 0)
            )

        def retrace(age: jax.Array, carry: Any) -> Any:
            weights, trace = carry
            place = (t - 1 - age) % ring
            weights = self._add(weights, get(seen, place), get(taken, place), 0, trace)
            return weights, trace * self.rules.decay

        weights = count_up(0, jnp.minimum(t, ring), fold_step, weights)
        if self.rules.folds_midway:
            alive = jnp.where(goes_on, jnp.minimum(t, self.rules.trace_horizon), 0)
            weights, _ = count_up(0, alive, retrace, (weights, jnp.float32(self.rules.decay)))
        return weights, seen, taken

    def _add(self, weights: Any, features: Any, action: Any, base: Any, trace: Any) -> jax.Array:
        lanes = jnp.arange(self._lanes, dtype=jnp.uint32)[None]
        change = jnp.where(lanes == action, _pair(base, trace) * self.step_size, 0)
        return self._update(weights, features, lambda row: row + change)

    def _update(self, weights: Any, features: Any, update: Callable[[Any], Any]) -> jax.Array:
        def update_layer(layer: jax.Array, weights: jax.Array) -> jax.Array:
            if self.rules.lockstep:
                # Each tiling has slots of its own, so this scatter is deterministic on a GPU.
                slots = get(features, layer)
                return weights.at[slots].set(jax.vmap(update)(weights[slots]), unique_indices=True)
            for tiling in range(self.shape[1]):
                slot = get(features, layer, tiling)
                weights = put(weights, update(get(weights, slot)), slot)
            return weights

        return count_up(0, self.layers, update_layer, weights)
