"""Trains a batch of agents through a whole stage: a fixed number of episodes in one task.

`train_lesson` is the entry. On a CPU, the batch is cut into calls, and each call is one kernel that
trains many agents. On an accelerator, vmapped_batching.py takes the batch.
"""

import dataclasses
import functools
from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from jaxcur.learners.curves import Curve
from jaxcur.learners.sarsa.engines import Build, Item, Lesson, Packed
from jaxcur.learners.sarsa.episodes import Record, Schedule, has_diverged, train_agent
from jaxcur.learners.sarsa.settings import LoopSpec
from jaxcur.learners.sarsa.simd import LANES, SimdLoop
from jaxcur.learners.sarsa.transfer import SarsaAgents
from jaxcur.learners.sarsa.vmapped_batching import Cohort, call_key, train_cohorts
from jaxcur.learners.session import TrainedBatch
from jaxcur.xla.arrays import Array, Index, Tree, bucket, grouped_indices, pad_rows
from jaxcur.xla.indexing import count_up, get, put
from jaxcur.xla.kernel import JOINS_KERNELS, OneKernel

# The most that is packed at once on a CPU, so that it stays in the caches.
_PACKED_ITEMS = 16
_PACKED_BYTES = 2**23
# The most agents and groups in one call. A kernel skips the padding, so a call only has to be large
# enough to hide its own cost.
_KERNEL_AGENTS = 160
_KERNEL_GROUPS = 16
_KERNEL_BYTES = 2**20
_SIMD_IS_FASTER = not JOINS_KERNELS  # Where XLA joins kernels, the plain loop is 1.4 times as fast.


def train_lesson(
    lesson: Lesson,
    batch: Sequence[SarsaAgents],
    items: Sequence[Item],
    seeds: np.ndarray,
    *,
    compile_quickly: bool,
) -> list[TrainedBatch]:
    """Trains the agents of several curricula in one task.

    Args:
      lesson: The task, and how to train in it.
      batch: Each curriculum's agents, as they enter the task.
      items: The same agents, with their layers.
      seeds: uint32 [trials, 2], the same for every item.
      compile_quickly: As in `WholeStage`.

    Returns:
      Every item once, in any order.
    """
    # Weights that have diverged overflow, and the curve reports that.
    with np.errstate(over="ignore", invalid="ignore"):
        if lesson.spec.vmapped:
            records = _train_under_vmap(lesson, items, seeds)
        else:
            records = _train_in_kernels(lesson, items, seeds, compile_quickly)
        return [
            _trained_batch(lesson, batch, items, indices, record) for indices, record in records
        ]


def _train_under_vmap(
    lesson: Lesson, items: Sequence[Item], seeds: np.ndarray
) -> Iterator[tuple[list[int], Record]]:
    """Yields the indices of some items with their agents' records, until all are trained."""
    alike = grouped_indices(call_key(lesson, item.layers) for item in items)
    cohorts = [Cohort(lesson, [items[index] for index in indices], seeds) for indices in alike]
    return zip(alike, train_cohorts(cohorts), strict=True)


def _train_in_kernels(
    lesson: Lesson, items: Sequence[Item], seeds: np.ndarray, compile_quickly: bool
) -> Iterator[tuple[list[int], Record]]:
    """Like `_train_under_vmap`, for a CPU."""
    engine = lesson.engine
    for alike in grouped_indices(engine.shape_key(item.layers) for item in items):
        example = items[alike[0]]
        loop = _KernelLoop(
            build=engine.build,
            spec=lesson.spec,
            shared=engine.shared(example.layers),
            schedule=Schedule.of(lesson.epsilons, bucket(len(lesson.epsilons), 512)),
            seeds=seeds,
            compile_quickly=compile_quickly,
        )
        item_bytes = sum(weights.nbytes for weights in example.weights)
        size = min(max(1, _PACKED_BYTES // item_bytes), _PACKED_ITEMS)
        for first in range(0, len(alike), size):
            indices = alike[first : first + size]
            yield indices, loop.train(engine.pack([items[index] for index in indices]))


def _trained_batch(
    lesson: Lesson,
    batch: Sequence[SarsaAgents],
    items: Sequence[Item],
    indices: Sequence[int],
    record: Record,
) -> TrainedBatch:
    """Turns the records of the items at `indices` into their new agents and their curves."""
    episodes = len(lesson.epsilons)
    returns = record.returns[:, :episodes]
    evaluations = None
    if evaluation := lesson.spec.evaluation:
        # The mean is taken here, as XLA would multiply by a reciprocal and miss an exact mean.
        totals = record.phase_totals[:, : evaluation.phases(episodes)]
        evaluations = totals / np.float32(evaluation.episodes)
    diverged_before = np.concatenate([batch[index].diverged for index in indices])
    curve = Curve(
        returns=returns,
        actions=record.steps[:, :episodes],
        evaluations=evaluations,
        diverged=diverged_before | has_diverged(record.peak, np.abs(returns).max(axis=1)),
    )
    if record.learned is None:
        return TrainedBatch(indices, [None] * len(indices), curve)
    learned_by_item = np.split(np.asarray(record.learned), len(indices))
    diverged_by_item = curve.diverged.reshape(len(indices), -1)
    agents = [
        SarsaAgents(batch[index].layers, lesson.engine.unpack(items[index], learned), diverged)
        for index, learned, diverged in zip(indices, learned_by_item, diverged_by_item, strict=True)
    ]
    return TrainedBatch(indices, agents, curve)


class _Common(NamedTuple):
    """What all agents in a call share. The engine decides the first two fields' types."""

    shared: Tree  # From `Engine.shared`.
    groups: Tree  # Some rows of `Packed.groups`.
    schedule: Schedule


class _PerAgent(NamedTuple):
    """What each agent in a call has of its own, along the first axis."""

    group: Array  # The row of the agent's item in `_Common.groups`.
    start: Array
    seed: Array


class _Widths(NamedTuple):
    """The padded sizes of a call. Few sizes mean few compilations."""

    agents: int
    groups: int


@dataclasses.dataclass(frozen=True, kw_only=True)
class _KernelLoop:
    """A CPU's compiled loop, with the arguments that all items of one shape share."""

    build: Build
    spec: LoopSpec
    shared: Tree  # From `Engine.shared`.
    schedule: Schedule
    seeds: np.ndarray  # [trials, 2]
    compile_quickly: bool

    def train(self, packed: Packed) -> Record:
        """Trains the items in as many calls as they need, and returns all agents' records."""
        trials = len(self.seeds)
        total = len(packed.starts)
        widths = self._widths(packed)
        seeds = np.tile(self.seeds, (total // trials, 1))
        item_of_agent = np.arange(total) // trials

        # A large task takes several calls for one item, whose arrays should be sent only once.
        @functools.lru_cache(1)
        def common_from(first_item: int) -> _Common:
            items = slice(first_item, first_item + widths.groups)
            groups = jax.tree.map(lambda x: pad_rows(x[items], widths.groups), packed.groups)
            common = _Common(self.shared, groups, self.schedule)
            return jax.device_put(common) if trials > widths.agents else common

        records = []
        done = 0
        while done < total:
            first_item = done // trials
            stop = min(done + widths.agents, (first_item + widths.groups) * trials, total)
            agents = _PerAgent(
                group=(item_of_agent[done:stop] - first_item).astype(np.uint32),
                start=packed.starts[done:stop],
                seed=seeds[done:stop],
            )
            records.append(self._call(common_from(first_item), agents, widths.agents))
            done = stop
        return Record.joined(records)

    def _call(self, common: _Common, agents: _PerAgent, width: int) -> Record:
        used = len(agents.seed)
        simd_pays = _SIMD_IS_FASTER and used >= LANES and not self.compile_quickly
        simd = simd_pays and self.spec.in_state_space
        if simd:
            width += 1  # The spare row, for idle lanes.
        padded = _PerAgent._make(pad_rows(np.asarray(field), width) for field in agents)
        record = _compiled(self.build, self.spec, simd)(common, padded, np.uint32(used))
        return record.rows(slice(used))

    def _widths(self, packed: Packed) -> _Widths:
        agent_bytes = packed.starts[0].nbytes + self.schedule.epsilons.nbytes
        group_bytes = sum(leaf[0].nbytes for leaf in jax.tree.leaves(packed.groups))
        agents = max(1, min(_KERNEL_BYTES // agent_bytes, _KERNEL_AGENTS))
        groups = max(1, min(_KERNEL_BYTES // group_bytes, agents, _KERNEL_GROUPS))
        return _Widths(agents, groups)


@functools.lru_cache(maxsize=256)
def _compiled(build: Build, spec: LoopSpec, simd: bool) -> Callable[..., Record]:
    """Returns a kernel that takes a `_Common`, a `_PerAgent`, and how many agents are in use."""
    if simd:
        return OneKernel(functools.partial(_train_in_lanes, spec), wide=True)
    train = jax.jit(functools.partial(_train_one, build, spec), inline=True)
    return OneKernel(functools.partial(_train_in_turn, train), wide=spec.in_state_space)


def _train_one(build: Build, spec: LoopSpec, common: _Common, agent: _PerAgent) -> Record:
    world, traces = build(spec, common.shared, common.groups, jnp.asarray(agent.group))
    return train_agent(
        spec,
        world,
        traces,
        start=jnp.asarray(agent.start),
        seed=jnp.asarray(agent.seed),
        schedule=common.schedule,
    )


def _train_in_turn(
    train: jax.stages.Wrapped, common: _Common, agents: _PerAgent, used: jax.Array
) -> Record:
    def agent_at(index: Index) -> _PerAgent:
        return jax.tree.map(lambda array: get(array, index), agents)

    def train_next(index: jax.Array, records: Record) -> Record:
        record = train(common, agent_at(index))
        return jax.tree.map(lambda array, value: put(array, value, index), records, record)

    shapes = jax.eval_shape(train, common, agent_at(0))
    width = len(agents.seed)
    empty = jax.tree.map(lambda leaf: jnp.zeros((width, *leaf.shape), leaf.dtype), shapes)
    return count_up(0, used, train_next, empty)


def _train_in_lanes(spec: LoopSpec, common: _Common, agents: _PerAgent, used: jax.Array) -> Record:
    loop = SimdLoop(
        spec=spec,
        tables=common.shared,
        overlaps=common.groups,
        schedule=common.schedule,
        groups=agents.group,
        seeds=agents.seed,
        used=used,
    )
    return loop.train(agents.start)
