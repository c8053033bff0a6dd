"""Action values with lazy eligibility traces.

The textbook update, `z = γλ z + φ; w += δ z`, touches every weight at every step. Instead, keep
`w = base + gain * trace` with one scalar `gain`. With `scale = (γλ)^t`, a step is

    base -= (gain / scale) φ;  trace += φ / scale;  gain += δ scale

which touches only the features φ. A fold adds `gain * trace` to `base` and restarts the gain at 0.
"""

import dataclasses
import functools
import operator
from typing import Any, NamedTuple, Protocol

import jax
import jax.numpy as jnp
import numpy as np

from jaxcur.agents.indexing import count_up, get, modify, put
from jaxcur.agents.rules import Rules

Table = Any  # What changes while an agent learns.


class Mark(NamedTuple):
    """One step's write: its features times two factors."""

    features: jax.Array
    action: jax.Array
    base: jax.Array
    trace: jax.Array


class Traces(Protocol):
    def open(self, start: jax.Array) -> Table:
        """Returns the table of an agent that enters the task."""

    def close(self, table: Table) -> jax.Array:
        """Returns what the engine needs to update the agent's layers."""

    def values(self, table: Table, features: Any, gain: Any) -> list[jax.Array]:
        """Returns the value of each action."""

    def value(self, table: Table, features: Any, action: Any, gain: Any) -> jax.Array: ...

    def add(self, table: Table, mark: Mark) -> Table: ...

    def note(self, table: Table, mark: Mark, t: Any) -> Table:
        """Keeps what the next fold needs to know of step `t`."""

    def fold(self, table: Table, gain: Any, t: Any, scale: Any, goes_on: Any) -> Table:
        """Folds after `t` steps. The traces are scaled if the episode goes on, else cleared."""


def pick(values: list[jax.Array], action: Any) -> jax.Array:
    chosen = values[0]
    for other, value in enumerate(values[1:], 1):
        chosen = jnp.where(action == other, value, chosen)
    return chosen


@dataclasses.dataclass(frozen=True)
class StateTraces:
    """Learns in state space, at a cost that does not depend on the layers.

    φ is a row of `overlap`: the step size times the tiles that two states share. The table holds
    the values, [A, S], and in a source task the summed updates of each action and state too.
    """

    rules: Rules
    overlap: jax.Array  # [groups, S, S]
    group: jax.Array

    def open(self, start: jax.Array) -> Table:
        zeros = jnp.zeros_like(start)
        return [(start, zeros)] if self.rules.evaluation else [(start, zeros), (zeros, zeros)]

    def close(self, table: Table) -> jax.Array:
        return table[1][0]

    def values(self, table: Table, features: Any, gain: Any) -> list[jax.Array]:
        return [self.value(table, features, action, gain) for action in range(self.rules.actions)]

    def value(self, table: Table, features: Any, action: Any, gain: Any) -> jax.Array:
        base, trace = table[0]
        return get(base, action, features) + gain * get(trace, action, features)

    def add(self, table: Table, mark: Mark) -> Table:
        row = get(self.overlap, self.group, mark.features)
        values = tuple(
            modify(half, functools.partial(jnp.add, factor * row[None]), mark.action)
            for half, factor in zip(table[0], [mark.base, mark.trace], strict=True)
        )
        if self.rules.evaluation:
            return [values]
        place = mark.action, mark.features
        updates = tuple(
            modify(half, functools.partial(jnp.add, factor), *place)
            for half, factor in zip(table[1], [mark.base, mark.trace], strict=True)
        )
        return [values, updates]

    def note(self, table: Table, mark: Mark, t: Any) -> Table:
        return table

    def fold(self, table: Table, gain: Any, t: Any, scale: Any, goes_on: Any) -> Table:
        keep = jnp.where(goes_on, scale, 0)
        return [(base + gain * trace, keep * trace) for base, trace in table]


@dataclasses.dataclass(frozen=True)
class WeightTraces:
    """Learns on the weights, at a cost that depends only on the number of active tiles.

    Features are [layers, tilings] slots. The table holds each weight's base and trace side by
    side, [slots, A, 2], and a ring of the latest marks. A fold replays the ring, and so revisits
    only what the episode touched.
    """

    rules: Rules
    step_size: jax.Array
    layers: jax.Array  # How many rows of the features are in use.
    shape: tuple[int, int]  # Of the features.

    @property
    def _lanes(self) -> int:
        """The actions, padded so that a row is a whole number of vector registers."""
        return -(-self.rules.actions // 4) * 4

    def open(self, start: jax.Array) -> Table:
        ring = min(self.rules.max_steps, self.rules.trace_horizon + self.rules.fold_period)
        weights = jnp.pad(start[..., None], [(0, 0), (0, self._lanes - self.rules.actions), (0, 1)])
        seen, taken = jnp.zeros((ring, *self.shape), jnp.uint32), jnp.zeros(ring, jnp.uint32)
        return weights, seen, taken, jnp.zeros(ring, jnp.float32)

    def close(self, table: Table) -> jax.Array:
        return table[0][:, : self.rules.actions, 0]

    def values(self, table: Table, features: Any, gain: Any) -> list[jax.Array]:
        total = self._sum(table[0], features)
        return [total[action, 0] + gain * total[action, 1] for action in range(self.rules.actions)]

    def value(self, table: Table, features: Any, action: Any, gain: Any) -> jax.Array:
        total = self._sum(table[0], features, action)
        return total[0] + gain * total[1]

    def add(self, table: Table, mark: Mark) -> Table:
        return self._update(table[0], mark, clear=False), *table[1:]

    def note(self, table: Table, mark: Mark, t: Any) -> Table:
        weights, seen, taken, factors = table
        at = t % np.uint32(len(taken))
        seen, taken = put(seen, mark.features, at), put(taken, mark.action, at)
        return weights, seen, taken, put(factors, mark.trace, at)

    def fold(self, table: Table, gain: Any, t: Any, scale: Any, goes_on: Any) -> Table:
        weights, seen, taken, factors = table
        ring = np.uint32(len(taken))

        def fold_mark(at: jax.Array, weights: jax.Array) -> jax.Array:
            mark = Mark(get(seen, at), get(taken, at), gain * get(factors, at), jnp.float32(0))
            return self._update(weights, mark, clear=True)

        def retrace(age: jax.Array, carry: Any) -> Any:
            weights, kept = carry
            at = (t - 1 - age) % ring
            mark = Mark(get(seen, at), get(taken, at), jnp.float32(0), scale * get(factors, at))
            return self._update(weights, mark, clear=False), put(kept, mark.trace, at)

        weights = count_up(0, jnp.minimum(t, ring), fold_mark, weights)
        if not self.rules.folds_midway:
            return weights, seen, taken, factors
        alive = jnp.where(goes_on, jnp.minimum(t, self.rules.trace_horizon), 0)
        weights, kept = count_up(0, alive, retrace, (weights, jnp.zeros_like(factors)))
        return weights, seen, taken, kept

    def _sum(self, weights: jax.Array, features: Any, *action: Any) -> jax.Array:
        def add_layer(layer: jax.Array, total: jax.Array) -> jax.Array:
            rows = [get(weights, get(features, layer, k), *action) for k in range(self.shape[1])]
            return total + functools.reduce(operator.add, rows)

        zeros = jnp.zeros(weights.shape[1 + len(action) :], jnp.float32)
        return count_up(0, self.layers, add_layer, zeros)

    def _update(self, weights: jax.Array, mark: Mark, *, clear: bool) -> jax.Array:
        """Adds a mark to its weights, and then clears their traces if asked."""
        is_base = (np.arange(2) == 0)[None, None]
        change = jnp.where(is_base, mark.base, mark.trace) * self.step_size

        def update(pairs: jax.Array) -> jax.Array:
            return jnp.where(is_base, pairs + change, 0) if clear else pairs + change

        def update_layer(layer: jax.Array, weights: jax.Array) -> jax.Array:
            if self.rules.lockstep:
                # Each tiling has slots of its own, so this scatter is deterministic on a GPU.
                at = get(mark.features, layer)[None], mark.action
                return weights.at[at].set(update(weights[at]), unique_indices=True)
            for tiling in range(self.shape[1]):
                weights = modify(weights, update, get(mark.features, layer, tiling), mark.action)
            return weights

        return count_up(0, self.layers, update_layer, weights)
