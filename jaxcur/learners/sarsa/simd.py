"""Sarsa(λ) in state space, for eight agents at a time on one CPU core.

One agent's step is a chain of dependent loads, which leaves most of a core idle. Here each lane of
a vector steps an agent of its own. No lane waits for another: one whose episode ends is served
alone, and takes up its next episode or the next agent. Results equal `train_agent`'s bit for bit.
"""

import dataclasses
import functools
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from jaxcur.learners.sarsa.episodes import Record, Schedule, epsilon_greedy, greedy
from jaxcur.learners.sarsa.spec import LoopSpec
from jaxcur.learners.sarsa.traces import pick
from jaxcur.xla.arrays import Index, Tree
from jaxcur.xla.hashing import episode_stream, step_bits
from jaxcur.xla.indexing import count_up, get, modify, put

LANES = 8  # Sixteen outgrow the first-level cache, and four gain nothing.
_LANE_BITS = np.uint32(1) << np.arange(LANES, dtype=np.uint32)
_COLUMNS = lax.GatherDimensionNumbers((0,), collapsed_slice_dims=(1,), start_index_map=(0, 1))


class _Walk(NamedTuple):
    """What changes at every step, for each lane."""

    state: jax.Array
    action: jax.Array
    t: jax.Array
    gain: jax.Array
    scale: jax.Array
    total: jax.Array


class _Duty(NamedTuple):
    """What holds for a whole episode, for each lane."""

    agent: jax.Array
    group: jax.Array
    episode: jax.Array  # In an evaluation, the last one before it.
    learns: jax.Array  # 1.0, or 0.0 in an evaluation.
    stream: jax.Array
    epsilon: jax.Array


class _Field(NamedTuple):
    memory: jax.Array  # [agents × blocks × A, S]: see `SimdLoop._rows`.
    walk: _Walk
    duty: _Duty
    totals: jax.Array  # [agents, episodes + phases]
    steps: jax.Array
    peaks: jax.Array  # [agents]
    finished: jax.Array  # [] agents


class _Marks(NamedTuple):
    """For each lane, a step's write. It waits for the next step, as in `learn_step`."""

    row: jax.Array  # Of the memory.
    state: jax.Array
    tiles: jax.Array  # A row of the overlaps.
    base: jax.Array
    trace: jax.Array


class _Stride(NamedTuple):
    field: _Field
    marks: _Marks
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
        """An agent has A rows of base and A of trace, and as many for updates if it goes on."""
        return (4 if self.spec.keep_agents else 2) * self.spec.action_count

    def train(self, starts: jax.Array) -> Record:
        count, actions, states = starts.shape
        length, evaluation = len(self.schedule.epsilons), self.spec.evaluation
        columns = length + (evaluation.phases(length) if evaluation else 1)
        whole, real = jnp.zeros(LANES, jnp.uint32), jnp.zeros(LANES, jnp.float32)
        field = _Field(
            memory=jnp.pad(starts, [(0, 0), (0, self._rows - actions), (0, 0)]).reshape(-1, states),
            walk=_Walk(whole, whole, whole, real, real, real),
            duty=_Duty(whole, whole, whole, real, whole, whole),
            totals=jnp.zeros((count, columns), jnp.float32),
            steps=jnp.zeros((count, columns), jnp.int32),
            peaks=jnp.zeros(count, jnp.float32),
            finished=jnp.uint32(0),
        )

        def enter(lane: jax.Array, field: _Field) -> _Field:
            return _with_lane(
                field, lane, *self._begin(field, lane, jnp.uint32(0), jnp.bool_(True))
            )

        blank = _Marks(whole, whole, whole, real, real)
        first = _Stride(count_up(0, LANES, enter, field), blank, jnp.uint32(0))
        field = lax.while_loop(lambda s: s.field.finished < self.used, self._advance, first).field
        updates = field.memory.reshape(count, -1, actions, states)[:, -2]
        return Record(
            returns=field.totals[:, :length],
            steps=field.steps[:, :length],
            phase_returns=field.totals[:, length:],
            peak=field.peaks,
            learned=updates if self.spec.keep_agents else None,
        )

    def _begin(
        self, field: _Field, agent: jax.Array, episode: jax.Array, learns: jax.Array
    ) -> tuple[_Walk, _Duty]:
        """Returns one lane's values at the start of an episode."""
        agent = jnp.minimum(agent, self.used)
        stream = episode_stream(get(self.seeds, agent), episode)
        epsilon = get(self.schedule.epsilons, episode)
        duty = _Duty(agent, get(self.groups, agent), episode, jnp.float32(learns), stream, epsilon)
        first = agent * self._rows
        values = [get(field.memory, first + a, 0) for a in range(self.spec.action_count)]
        none, zero = jnp.uint32(0), jnp.float32(0)
        return _Walk(none, _choose(values, duty, none), none, zero, jnp.float32(1), zero), duty

    def _advance(self, stride: _Stride) -> _Stride:
        field, marks, ended = stride
        for lane in range(LANES):
            field = field._replace(memory=self._write(field.memory, _of_lane(marks, lane)))
        due = ended
        if self.spec.folds_midway:
            due |= _as_bits(field.walk.t % self.spec.fold_period == 0)
        serve = functools.partial(self._serve, ended)
        return self._step(lax.while_loop(lambda carry: carry[1] != 0, serve, (field, due))[0])

    def _step(self, field: _Field) -> _Stride:
        spec, now, duty, memory = self.spec, field.walk, field.duty, field.memory
        actions, states = spec.action_count, memory.shape[1]
        move, first = now.state * actions + now.action, duty.agent * self._rows
        state, reward, terminal = (_take(x, move) for x in self.transitions)
        corners = jnp.stack([first, state], axis=1)
        column = lax.gather(memory, corners, _COLUMNS, (2 * actions, 1), mode="promise_in_bounds")
        values = list(column[:actions] + now.gain[None] * column[actions:])
        place = (first + now.action) * states + now.state
        estimate = _take(memory, place) + now.gain * _take(memory, place + actions * states)
        action = _choose(values, duty, now.t + 1)
        error = reward + jnp.where(terminal, 0, spec.gamma * pick(values, action)) - estimate
        after = _Walk(
            state=state,
            action=action,
            t=now.t + 1,
            gain=now.gain + jnp.where(duty.learns > 0, error, 0) * now.scale,
            scale=now.scale * spec.decay,
            total=now.total + reward,
        )
        ended = terminal | (after.t >= spec.max_steps)
        marks = _Marks(
            row=first + now.action,
            state=now.state,
            tiles=duty.group * states + now.state,
            base=-now.gain / now.scale,
            trace=duty.learns / now.scale,
        )
        return _Stride(field._replace(walk=after), marks, _as_bits(ended))

    def _write(self, memory: jax.Array, mark: _Marks) -> jax.Array:
        actions = self.spec.action_count
        tiles = get(self.overlaps.reshape(-1, memory.shape[1]), mark.tiles)[None]
        for block, factor in enumerate([mark.base, mark.trace]):
            row = mark.row + block * actions
            memory = modify(memory, functools.partial(jnp.add, factor * tiles), row)
            if self.spec.keep_agents:
                add = functools.partial(jnp.add, factor)
                memory = modify(memory, add, row + 2 * actions, mark.state)
        return memory

    def _serve(self, ended: jax.Array, carry: tuple[_Field, jax.Array]) -> tuple[_Field, jax.Array]:
        """Folds the first lane that is due, and starts its next episode if this one has ended."""
        field, due = carry
        lane = lax.population_count(~due & (due - 1))
        walk, duty = _of_lane((field.walk, field.duty), lane)
        goes_on = (ended >> lane) & 1 == 0 if self.spec.folds_midway else np.False_
        column, was_last, episode, learns = self._after(duty)
        leaves = was_last & ~goes_on & (duty.agent < self.used)
        kept = jnp.where(goes_on, walk.scale, 0)
        field = field._replace(
            memory=self._fold(field.memory, duty.agent, walk.gain, kept),
            totals=put(field.totals, walk.total, duty.agent, column),
            steps=put(field.steps, walk.t, duty.agent, column),
            peaks=modify(field.peaks, functools.partial(jnp.maximum, abs(walk.gain)), duty.agent),
            finished=field.finished + leaves,
        )
        agent = jnp.where(leaves, field.finished + LANES - 1, duty.agent)
        folded = walk._replace(gain=jnp.float32(0), scale=jnp.float32(1)), duty
        begun = self._begin(field, agent, episode, learns)
        chosen = jax.tree.map(functools.partial(jnp.where, goes_on), folded, begun)
        return _with_lane(field, lane, *chosen), due & (due - 1)

    def _after(self, duty: _Duty) -> tuple[jax.Array, ...]:
        """Returns an episode's column, whether it is the agent's last, and what comes next."""
        length, following = len(self.schedule.epsilons), duty.episode + 1
        last = following >= self.schedule.episodes
        if not self.spec.evaluation:
            return duty.episode, last, jnp.where(last, 0, following), jnp.bool_(True)
        every, learned = min(self.spec.evaluation.every, length), duty.learns > 0
        evaluates = learned & (last | (following % every == 0))
        column = jnp.where(learned, duty.episode, length + duty.episode // every)
        episode = jnp.where(evaluates, duty.episode, jnp.where(last, 0, following))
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


def _choose(values: list[jax.Array], duty: _Duty, t: jax.Array) -> jax.Array:
    exploring = epsilon_greedy(values, step_bits(duty.stream, t), duty.epsilon)
    return jnp.where(duty.learns > 0, exploring, greedy(values))


def _as_bits(flags: jax.Array) -> jax.Array:
    return jnp.where(flags, _LANE_BITS, 0).sum(dtype=jnp.uint32)


def _take(array: jax.Array, places: jax.Array) -> jax.Array:
    return array.ravel().at[places].get(mode="promise_in_bounds", wrap_negative_indices=False)


def _of_lane(tree: Tree, lane: Index) -> Tree:
    return jax.tree.map(lambda array: get(array, lane), tree)


def _with_lane(field: _Field, lane: jax.Array, walk: _Walk, duty: _Duty) -> _Field:
    old = field.walk, field.duty
    walk, duty = jax.tree.map(lambda array, value: put(array, value, lane), old, (walk, duty))
    return field._replace(walk=walk, duty=duty)
