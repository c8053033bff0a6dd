"""Sarsa(λ) in state space, for eight agents at a time on one CPU core.

One agent's step is a chain of dependent loads, which leaves most of a core idle. Here each *lane*
of a vector steps an agent of its own. No lane waits for another: a lane whose episode ends starts
its next episode, or the next agent, by itself.

The arithmetic is that of `learn_step`: `Behaviour.action`, `sarsa_update` and `lazy_value`. Only
the loads and stores differ, so the results equal those of `episodes.train_agent` bit for bit.
"""

import dataclasses
import functools
from typing import NamedTuple, TypeVar

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from jaxcur.learners.sarsa.episodes import Record, Schedule
from jaxcur.learners.sarsa.settings import LoopSpec
from jaxcur.learners.sarsa.step import Behaviour, sarsa_update, value_of
from jaxcur.learners.sarsa.traces import add_at, lazy_value
from jaxcur.learners.sarsa.worlds import Tables
from jaxcur.xla.arrays import Array, Index
from jaxcur.xla.hashing import episode_stream
from jaxcur.xla.indexing import count_up, get, modify, put

LANES = 8  # Sixteen outgrow the first-level cache, and four gain nothing.
_LANE_BITS = np.uint32(1) << np.arange(LANES, dtype=np.uint32)
# Gathers a piece of a column for each lane, from the (row, column) at which the piece starts.
_COLUMNS = lax.GatherDimensionNumbers((0,), collapsed_slice_dims=(1,), start_index_map=(0, 1))

_PerLane = TypeVar("_PerLane")  # A pytree whose arrays are [LANES].


class _LaneStep(NamedTuple):
    """What changes at every step, for each lane. The fields are those of `Step`."""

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
    episode: jax.Array  # In an evaluation, the last learning episode before it.
    learns: jax.Array  # 1.0, or 0.0 in an evaluation.
    stream: jax.Array
    epsilon: jax.Array

    @property
    def behaviour(self) -> Behaviour:
        return Behaviour(self.stream, self.epsilon, self.learns > 0)


class _AllLanes(NamedTuple):
    """The lanes' positions, and the memories and records of all agents."""

    memory: jax.Array  # [agents × rows, S]. See `SimdLoop._rows`.
    step: _LaneStep
    current: _LaneEpisode
    totals: jax.Array  # [agents, episodes + phases] a column for each episode's return
    steps: jax.Array  # [agents, episodes + phases]
    peaks: jax.Array  # [agents]
    finished: jax.Array  # [] how many agents have finished


class _PendingWrites(NamedTuple):
    """For each lane, a step's write. It waits for the next step, as in `learn_step`."""

    row: jax.Array  # The memory's row for the base of the action that was taken.
    state: jax.Array
    overlap_row: jax.Array
    base: jax.Array
    trace: jax.Array


class _Carry(NamedTuple):
    lanes: _AllLanes
    writes: _PendingWrites
    ended: jax.Array  # A bit for each lane whose episode has ended.


class _Sequel(NamedTuple):
    """Where a lane's episode is recorded, and which episode follows it."""

    column: jax.Array
    was_last: jax.Array  # Whether the agent has no more episodes.
    next_episode: jax.Array
    next_learns: jax.Array


@dataclasses.dataclass(frozen=True, kw_only=True)
class SimdLoop:
    """Trains a batch of agents in one task. An evaluation is a single episode.

    Each array over agents needs a spare row after the rows in use, in which idle lanes work.
    """

    spec: LoopSpec
    tables: Tables
    overlaps: jax.Array  # [groups, S, S] as in `StateTraces`
    schedule: Schedule
    groups: Array  # [agents] each agent's index into `overlaps`
    seeds: Array  # [agents, 2]
    used: jax.Array  # [] how many agents to train

    @property
    def _rows(self) -> int:
        """An agent's rows in the memory, which hold the arrays of a `StateMemory` in order.

        The values have A rows of base and A rows of trace. So have the updates, if they are kept.
        """
        return (4 if self.spec.keep_agents else 2) * self.spec.action_count

    def train(self, starts: Array) -> Record:
        """Trains each agent from its values in `starts`, which is [agents, A, S]."""
        agents, actions, states = starts.shape
        length = len(self.schedule.epsilons)
        phases = self.spec.evaluation.phases(length) if self.spec.evaluation else 1
        integers = jnp.zeros(LANES, jnp.uint32)
        floats = jnp.zeros(LANES, jnp.float32)
        lanes = _AllLanes(
            memory=jnp.pad(starts, [(0, 0), (0, self._rows - actions), (0, 0)]).reshape(-1, states),
            step=_LaneStep(integers, integers, integers, floats, floats, floats),
            current=_LaneEpisode(integers, integers, integers, floats, integers, integers),
            totals=jnp.zeros((agents, length + phases), jnp.float32),
            steps=jnp.zeros((agents, length + phases), jnp.int32),
            peaks=jnp.zeros(agents, jnp.float32),
            finished=jnp.uint32(0),
        )

        def begin_first_agent(lane: jax.Array, lanes: _AllLanes) -> _AllLanes:
            begun = self._begin(lanes, agent=lane, episode=jnp.uint32(0), learns=jnp.bool_(True))
            return _with_lane(lanes, lane, *begun)

        def any_unfinished(carry: _Carry) -> jax.Array:
            return carry.lanes.finished < self.used

        first = _Carry(
            lanes=count_up(0, LANES, begin_first_agent, lanes),
            writes=_PendingWrites(integers, integers, integers, floats, floats),
            ended=jnp.uint32(0),
        )
        lanes = lax.while_loop(any_unfinished, self._advance, first).lanes
        updates = lanes.memory.reshape(agents, -1, actions, states)[:, -2]
        return Record(
            returns=lanes.totals[:, :length],
            steps=lanes.steps[:, :length],
            phase_totals=lanes.totals[:, length:],
            peak=lanes.peaks,
            learned=updates if self.spec.keep_agents else None,
        )

    def _begin(
        self, lanes: _AllLanes, *, agent: jax.Array, episode: jax.Array, learns: jax.Array
    ) -> tuple[_LaneStep, _LaneEpisode]:
        """Returns one lane's values at the start of an episode."""
        agent = jnp.minimum(agent, self.used)  # An idle lane works in the spare row.
        current = _LaneEpisode(
            agent=agent,
            stream=episode_stream(get(self.seeds, agent), episode),
            epsilon=get(self.schedule.epsilons, episode),
            group=get(self.groups, agent),
            episode=episode,
            learns=jnp.float32(learns),
        )
        first_row = agent * self._rows
        values = [get(lanes.memory, first_row + a, 0) for a in range(self.spec.action_count)]
        t = jnp.uint32(0)
        zero = jnp.float32(0)
        action = current.behaviour.action(values, t)
        step = _LaneStep(state=t, action=action, t=t, gain=zero, scale=jnp.float32(1), total=zero)
        return step, current

    def _advance(self, carry: _Carry) -> _Carry:
        """Applies the last step's writes, folds the lanes that are due, and steps all lanes."""
        lanes, writes, ended = carry
        for lane in range(LANES):
            lanes = lanes._replace(memory=self._write(lanes.memory, _of_lane(writes, lane)))
        due = ended
        if self.spec.folds_midway:
            due |= _as_bits(lanes.step.t % self.spec.fold_period == 0)
        fold_lane = functools.partial(self._fold_lane, ended)
        lanes, _ = lax.while_loop(lambda carry: carry[1] != 0, fold_lane, (lanes, due))
        return self._step(lanes)

    def _step(self, lanes: _AllLanes) -> _Carry:
        """Takes one Sarsa step in all lanes at once, as `learn_step` does for one agent."""
        memory = lanes.memory
        now = lanes.step
        current = lanes.current
        actions = self.spec.action_count
        states = memory.shape[1]

        move = now.state * actions + now.action
        first_row = current.agent * self._rows
        next_state = _take(self.tables.successor, move)
        reward = _take(self.tables.reward, move)
        terminal = _take(self.tables.terminal, move)

        corners = jnp.stack([first_row, next_state], axis=1)
        column = lax.gather(memory, corners, _COLUMNS, (2 * actions, 1), mode="promise_in_bounds")
        next_values = list(lazy_value(column[:actions], now.gain[None], column[actions:]))
        entry = (first_row + now.action) * states + now.state
        value = lazy_value(_take(memory, entry), now.gain, _take(memory, entry + actions * states))

        next_action = current.behaviour.action(next_values, now.t + 1)
        update = sarsa_update(
            self.spec,
            value=value,
            reward=reward,
            terminal=terminal,
            next_value=value_of(next_values, next_action),
            gain=now.gain,
            scale=now.scale,
            learns=current.behaviour.learns,
        )
        after = _LaneStep(
            state=next_state,
            action=next_action,
            t=now.t + 1,
            gain=update.gain,
            scale=update.scale,
            total=now.total + reward,
        )
        ended = terminal | (after.t >= self.spec.max_steps)
        writes = _PendingWrites(
            row=first_row + now.action,
            state=now.state,
            overlap_row=current.group * states + now.state,
            base=update.base,
            trace=update.trace,
        )
        return _Carry(lanes._replace(step=after), writes, _as_bits(ended))

    def _write(self, memory: jax.Array, write: _PendingWrites) -> jax.Array:
        """Adds one lane's pending write to the memory, as `StateTraces.add` does."""
        actions = self.spec.action_count
        overlap = get(self.overlaps.reshape(-1, memory.shape[1]), write.overlap_row)[None]
        for block, factor in enumerate([write.base, write.trace]):
            row = write.row + block * actions
            memory = add_at(memory, factor * overlap, row)
            if self.spec.keep_agents:
                memory = add_at(memory, factor, row + 2 * actions, write.state)
        return memory

    def _fold_lane(
        self, ended: jax.Array, carry: tuple[_AllLanes, jax.Array]
    ) -> tuple[_AllLanes, jax.Array]:
        """Folds the first lane that is due, and starts its next episode if this episode has ended.

        `ended` and the second part of `carry`, which says what is due, have a bit for each lane.
        """
        lanes, due = carry
        lane = lax.population_count(~due & (due - 1))  # The lowest bit that is set.
        step, current = _of_lane((lanes.step, lanes.current), lane)
        goes_on = (ended >> lane) & 1 == 0 if self.spec.folds_midway else np.False_
        sequel = self._sequel(current)
        has_finished = sequel.was_last & ~goes_on & (current.agent < self.used)
        kept = jnp.where(goes_on, step.scale, 0)
        lanes = lanes._replace(
            memory=self._fold(lanes.memory, current.agent, step.gain, kept),
            totals=put(lanes.totals, step.total, current.agent, sequel.column),
            steps=put(lanes.steps, step.t, current.agent, sequel.column),
            peaks=modify(
                lanes.peaks, functools.partial(jnp.maximum, abs(step.gain)), current.agent
            ),
            finished=lanes.finished + has_finished,
        )
        # The lanes began with LANES agents, and have taken another for each agent that finished.
        agent = jnp.where(has_finished, lanes.finished + LANES - 1, current.agent)
        folded = step._replace(gain=jnp.float32(0), scale=jnp.float32(1)), current
        begun = self._begin(
            lanes, agent=agent, episode=sequel.next_episode, learns=sequel.next_learns
        )
        step, current = jax.tree.map(functools.partial(jnp.where, goes_on), folded, begun)
        return _with_lane(lanes, lane, step, current), due & (due - 1)

    def _sequel(self, current: _LaneEpisode) -> _Sequel:
        length = len(self.schedule.epsilons)
        following = current.episode + 1
        is_last = following >= self.schedule.episodes
        if not self.spec.evaluation:
            return _Sequel(
                column=current.episode,
                was_last=is_last,
                next_episode=jnp.where(is_last, 0, following),
                next_learns=jnp.bool_(True),
            )
        every = min(self.spec.evaluation.every, length)
        learns = current.learns > 0
        evaluates_next = learns & (is_last | (following % every == 0))
        column = jnp.where(learns, current.episode, length + current.episode // every)
        episode = jnp.where(evaluates_next, current.episode, jnp.where(is_last, 0, following))
        return _Sequel(
            column=column,
            was_last=is_last & ~learns,
            next_episode=episode,
            next_learns=~evaluates_next,
        )

    def _fold(
        self, memory: jax.Array, agent: jax.Array, gain: jax.Array, kept: jax.Array
    ) -> jax.Array:
        """Folds one agent's traces into its bases, as `StateTraces.fold` does.

        The traces are then multiplied by `kept`.
        """
        actions = self.spec.action_count

        def read(memory: jax.Array, row: jax.Array) -> jax.Array:
            return lax.dynamic_slice(memory, (row, np.uint32(0)), (actions, memory.shape[1]))

        for offset in range(0, self._rows, 2 * actions):
            base_row, trace_row = (agent * self._rows + offset + half for half in (0, actions))
            base = lazy_value(read(memory, base_row), gain, read(memory, trace_row))
            memory = lax.dynamic_update_slice(memory, base, (base_row, np.uint32(0)))
            trace = kept * read(memory, trace_row)
            memory = lax.dynamic_update_slice(memory, trace, (trace_row, np.uint32(0)))
        return memory


def _as_bits(flags: jax.Array) -> jax.Array:
    """Packs a flag for each lane into one word."""
    return jnp.where(flags, _LANE_BITS, 0).sum(dtype=jnp.uint32)


def _take(array: Array, indices: jax.Array) -> jax.Array:
    """Returns `array.ravel()[indices]`, without any check of the bounds."""
    flat = jnp.ravel(array)
    return flat.at[indices].get(mode="promise_in_bounds", wrap_negative_indices=False)


def _of_lane(tree: _PerLane, lane: Index) -> _PerLane:
    return jax.tree.map(lambda array: get(array, lane), tree)


def _with_lane(
    lanes: _AllLanes, lane: jax.Array, step: _LaneStep, current: _LaneEpisode
) -> _AllLanes:
    """Returns the lanes with new values for one of them."""
    old = lanes.step, lanes.current
    step, current = jax.tree.map(lambda array, value: put(array, value, lane), old, (step, current))
    return lanes._replace(step=step, current=current)
