"""Sarsa(λ) in state space, for eight agents at a time on one CPU core.

One agent's step is a chain of dependent loads, which leaves most of a core idle. Here each lane of
a vector steps an agent of its own. No lane waits for another: one whose episode ends starts its
next episode, or the next agent, by itself. Results equal `train_agent`'s bit for bit.
"""

import dataclasses
import functools
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from jaxcur.learners.sarsa.episodes import Record, Schedule
from jaxcur.learners.sarsa.spec import LoopSpec
from jaxcur.learners.sarsa.step import Behaviour, pick, sarsa_update
from jaxcur.xla.arrays import Index, Tree
from jaxcur.xla.hashing import episode_stream
from jaxcur.xla.indexing import count_up, get, modify, put

LANES = 8  # Sixteen outgrow the first-level cache, and four gain nothing.
_LANE_BITS = np.uint32(1) << np.arange(LANES, dtype=np.uint32)
_COLUMNS = lax.GatherDimensionNumbers((0,), collapsed_slice_dims=(1,), start_index_map=(0, 1))


class _LaneStep(NamedTuple):
    """What changes at every step, for each lane."""

    state: jax.Array
    action: jax.Array
    t: jax.Array
    gain: jax.Array
    scale: jax.Array
    total: jax.Array


class _LaneEpisode(NamedTuple):
    """What holds for a whole episode, for each lane."""

    agent: jax.Array
    group: jax.Array
    episode: jax.Array  # In an evaluation, the last one before it.
    learns: jax.Array  # 1.0, or 0.0 in an evaluation.
    stream: jax.Array
    epsilon: jax.Array

    @property
    def behaviour(self) -> Behaviour:
        return Behaviour(self.stream, self.epsilon, self.learns > 0)


class _AllLanes(NamedTuple):
    memory: jax.Array  # [agents × blocks × A, S]: see `SimdLoop._rows`.
    step: _LaneStep
    current: _LaneEpisode
    totals: jax.Array  # [agents, episodes + phases]
    steps: jax.Array
    peaks: jax.Array  # [agents]
    finished: jax.Array  # [] agents


class _PendingWrites(NamedTuple):
    """For each lane, a step's write. It waits for the next step, as in `learn_step`."""

    row: jax.Array  # Of the memory.
    state: jax.Array
    tiles: jax.Array  # A row of the overlaps.
    base: jax.Array
    trace: jax.Array


class _Carry(NamedTuple):
    lanes: _AllLanes
    writes: _PendingWrites
    ended: jax.Array  # A bit for each lane whose episode has ended.


@dataclasses.dataclass(frozen=True, kw_only=True)
class SimdLoop:
    """Arrays for agents need a spare row after those in use, where idle lanes work."""

    spec: LoopSpec
    transitions: tuple[jax.Array, ...]  # [S, A] successor, reward and terminal
    overlaps: jax.Array  # [groups, S, S]
    schedule: Schedule
    groups: jax.Array  # [agents]
    seeds: jax.Array  # [agents, 2]
    used: jax.Array  # [] agents

    @property
    def _rows(self) -> int:
        """An agent has A rows of base and A of trace, and as many for updates if it is kept."""
        return (4 if self.spec.keep_agents else 2) * self.spec.action_count

    def train(self, starts: jax.Array) -> Record:
        count, actions, states = starts.shape
        length, evaluation = len(self.schedule.epsilons), self.spec.evaluation
        columns = length + (evaluation.phases(length) if evaluation else 1)
        whole, real = jnp.zeros(LANES, jnp.uint32), jnp.zeros(LANES, jnp.float32)
        lanes = _AllLanes(
            memory=jnp.pad(starts, [(0, 0), (0, self._rows - actions), (0, 0)]).reshape(-1, states),
            step=_LaneStep(whole, whole, whole, real, real, real),
            current=_LaneEpisode(whole, whole, whole, real, whole, whole),
            totals=jnp.zeros((count, columns), jnp.float32),
            steps=jnp.zeros((count, columns), jnp.int32),
            peaks=jnp.zeros(count, jnp.float32),
            finished=jnp.uint32(0),
        )

        def enter(lane: jax.Array, lanes: _AllLanes) -> _AllLanes:
            return _with_lane(
                lanes, lane, *self._begin(lanes, lane, jnp.uint32(0), jnp.bool_(True))
            )

        blank = _PendingWrites(whole, whole, whole, real, real)
        first = _Carry(count_up(0, LANES, enter, lanes), blank, jnp.uint32(0))
        lanes = lax.while_loop(lambda s: s.lanes.finished < self.used, self._advance, first).lanes
        updates = lanes.memory.reshape(count, -1, actions, states)[:, -2]
        return Record(
            returns=lanes.totals[:, :length],
            steps=lanes.steps[:, :length],
            phase_totals=lanes.totals[:, length:],
            peak=lanes.peaks,
            learned=updates if self.spec.keep_agents else None,
        )

    def _begin(
        self, lanes: _AllLanes, agent: jax.Array, episode: jax.Array, learns: jax.Array
    ) -> tuple[_LaneStep, _LaneEpisode]:
        """Returns one lane's values at the start of an episode."""
        agent = jnp.minimum(agent, self.used)
        stream = episode_stream(get(self.seeds, agent), episode)
        epsilon = get(self.schedule.epsilons, episode)
        current = _LaneEpisode(
            agent, get(self.groups, agent), episode, jnp.float32(learns), stream, epsilon
        )
        first = agent * self._rows
        values = [get(lanes.memory, first + a, 0) for a in range(self.spec.action_count)]
        none, zero = jnp.uint32(0), jnp.float32(0)
        action = current.behaviour.action(values, none)
        return _LaneStep(none, action, none, zero, jnp.float32(1), zero), current

    def _advance(self, carry: _Carry) -> _Carry:
        lanes, writes, ended = carry
        for lane in range(LANES):
            lanes = lanes._replace(memory=self._write(lanes.memory, _of_lane(writes, lane)))
        due = ended
        if self.spec.folds_midway:
            due |= _as_bits(lanes.step.t % self.spec.fold_period == 0)
        fold_lane = functools.partial(self._fold_lane, ended)
        return self._step(lax.while_loop(lambda carry: carry[1] != 0, fold_lane, (lanes, due))[0])

    def _step(self, lanes: _AllLanes) -> _Carry:
        spec, now, current, memory = self.spec, lanes.step, lanes.current, lanes.memory
        actions, states = spec.action_count, memory.shape[1]
        move, first = now.state * actions + now.action, current.agent * self._rows
        state, reward, terminal = (_take(x, move) for x in self.transitions)
        corners = jnp.stack([first, state], axis=1)
        column = lax.gather(memory, corners, _COLUMNS, (2 * actions, 1), mode="promise_in_bounds")
        values = list(column[:actions] + now.gain[None] * column[actions:])
        place = (first + now.action) * states + now.state
        value = _take(memory, place) + now.gain * _take(memory, place + actions * states)
        action = current.behaviour.action(values, now.t + 1)
        update = sarsa_update(
            spec,
            value=value,
            reward=reward,
            terminal=terminal,
            next_value=pick(values, action),
            gain=now.gain,
            scale=now.scale,
            learns=current.behaviour.learns,
        )
        after = _LaneStep(
            state=state,
            action=action,
            t=now.t + 1,
            gain=update.gain,
            scale=update.scale,
            total=now.total + reward,
        )
        ended = terminal | (after.t >= spec.max_steps)
        writes = _PendingWrites(
            row=first + now.action,
            state=now.state,
            tiles=current.group * states + now.state,
            base=update.base,
            trace=update.trace,
        )
        return _Carry(lanes._replace(step=after), writes, _as_bits(ended))

    def _write(self, memory: jax.Array, write: _PendingWrites) -> jax.Array:
        actions = self.spec.action_count
        tiles = get(self.overlaps.reshape(-1, memory.shape[1]), write.tiles)[None]
        for block, factor in enumerate([write.base, write.trace]):
            row = write.row + block * actions
            memory = modify(memory, functools.partial(jnp.add, factor * tiles), row)
            if self.spec.keep_agents:
                add = functools.partial(jnp.add, factor)
                memory = modify(memory, add, row + 2 * actions, write.state)
        return memory

    def _fold_lane(
        self, ended: jax.Array, carry: tuple[_AllLanes, jax.Array]
    ) -> tuple[_AllLanes, jax.Array]:
        """Folds the first lane that is due, and starts its next episode if this one has ended."""
        lanes, due = carry
        lane = lax.population_count(~due & (due - 1))
        step, current = _of_lane((lanes.step, lanes.current), lane)
        goes_on = (ended >> lane) & 1 == 0 if self.spec.folds_midway else np.False_
        column, was_last, episode, learns = self._after(current)
        is_done = was_last & ~goes_on & (current.agent < self.used)
        kept = jnp.where(goes_on, step.scale, 0)
        lanes = lanes._replace(
            memory=self._fold(lanes.memory, current.agent, step.gain, kept),
            totals=put(lanes.totals, step.total, current.agent, column),
            steps=put(lanes.steps, step.t, current.agent, column),
            peaks=modify(
                lanes.peaks, functools.partial(jnp.maximum, abs(step.gain)), current.agent
            ),
            finished=lanes.finished + is_done,
        )
        agent = jnp.where(is_done, lanes.finished + LANES - 1, current.agent)
        folded = step._replace(gain=jnp.float32(0), scale=jnp.float32(1)), current
        begun = self._begin(lanes, agent, episode, learns)
        chosen = jax.tree.map(functools.partial(jnp.where, goes_on), folded, begun)
        return _with_lane(lanes, lane, *chosen), due & (due - 1)

    def _after(self, current: _LaneEpisode) -> tuple[jax.Array, ...]:
        """Returns an episode's column, whether it is the agent's last, and what comes next."""
        length, following = len(self.schedule.epsilons), current.episode + 1
        last = following >= self.schedule.episodes
        if not self.spec.evaluation:
            return current.episode, last, jnp.where(last, 0, following), jnp.bool_(True)
        every, learned = min(self.spec.evaluation.every, length), current.learns > 0
        evaluates = learned & (last | (following % every == 0))
        column = jnp.where(learned, current.episode, length + current.episode // every)
        episode = jnp.where(evaluates, current.episode, jnp.where(last, 0, following))
        return column, last & ~learned, episode, ~evaluates

    def _fold(
        self, memory: jax.Array, agent: jax.Array, gain: jax.Array, kept: jax.Array
    ) -> jax.Array:
        actions = self.spec.action_count

        def block(row: jax.Array) -> jax.Array:
            return lax.dynamic_slice(memory, (row, np.uint32(0)), (actions, memory.shape[1]))

        for offset in range(0, self._rows, 2 * actions):
            base, trace = (agent * self._rows + offset + half for half in (0, actions))
            memory = lax.dynamic_update_slice(
                memory, block(base) + gain * block(trace), (base, np.uint32(0))
            )
            memory = lax.dynamic_update_slice(memory, kept * block(trace), (trace, np.uint32(0)))
        return memory


def _as_bits(flags: jax.Array) -> jax.Array:
    return jnp.where(flags, _LANE_BITS, 0).sum(dtype=jnp.uint32)


def _take(array: jax.Array, places: jax.Array) -> jax.Array:
    return array.ravel().at[places].get(mode="promise_in_bounds", wrap_negative_indices=False)


def _of_lane(tree: Tree, lane: Index) -> Tree:
    return jax.tree.map(lambda array: get(array, lane), tree)


def _with_lane(
    lanes: _AllLanes, lane: jax.Array, step: _LaneStep, current: _LaneEpisode
) -> _AllLanes:
    old = lanes.step, lanes.current
    step, current = jax.tree.map(lambda array, value: put(array, value, lane), old, (step, current))
    return lanes._replace(step=step, current=current)
