"""Runs `train_agent` over a batch on a CPU, with many agents in one kernel."""

import dataclasses
import functools
from collections.abc import Callable, Sequence
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from jaxcur.learners.sarsa.engine import Build, Packed
from jaxcur.learners.sarsa.episodes import Record, Schedule, train_agent
from jaxcur.learners.sarsa.simd import LANES, SimdLoop
from jaxcur.learners.sarsa.spec import LoopSpec
from jaxcur.xla.arrays import Tree, bucket, pad_rows
from jaxcur.xla.indexing import count_up, get, put
from jaxcur.xla.kernel import JOINS_KERNELS, OneKernel

# A kernel skips the padding, so its batch only has to be large enough to hide the call's cost.
_KERNEL_AGENTS, _KERNEL_GROUPS, _KERNEL_BYTES = 160, 16, 2**20
_SIMD_IS_FASTER = not JOINS_KERNELS  # There, the plain loop is 1.4 times as fast.


class _Common(NamedTuple):
    """What all agents in a call share."""

    shared: Tree  # From `Engine.shared`.
    groups: Tree  # Some of `Packed.groups`.
    schedule: Schedule


class _PerAgent(NamedTuple):
    """What each agent has of its own, along the first axis."""

    group: Tree  # Its item's place in `groups`.
    start: Tree
    seed: Tree


class _Widths(NamedTuple):
    """The padded sizes of a call. Few sizes mean few compilations."""

    agents: int
    groups: int


def _train_one(build: Build, spec: LoopSpec, common: _Common, agent: _PerAgent) -> Record:
    world, traces = build(spec, common.shared, common.groups, agent.group)
    return train_agent(
        spec, world, traces, start=agent.start, seed=agent.seed, schedule=common.schedule
    )


def _sequential(
    train: jax.stages.Wrapped, common: _Common, agents: _PerAgent, used: jax.Array
) -> Record:
    def agent_at(index: jax.Array | int) -> _PerAgent:
        return jax.tree.map(lambda array: get(array, index), agents)

    def train_next(index: jax.Array, records: Record) -> Record:
        record = train(common, agent_at(index))
        return jax.tree.map(lambda array, value: put(array, value, index), records, record)

    layout = jax.eval_shape(train, common, agent_at(0))
    empty = jax.tree.map(
        lambda leaf: jnp.zeros((len(agents.seed), *leaf.shape), leaf.dtype), layout
    )
    return count_up(0, used, train_next, empty)


def _simd(spec: LoopSpec, common: _Common, agents: _PerAgent, used: jax.Array) -> Record:
    return SimdLoop(
        spec=spec,
        transitions=common.shared,
        overlaps=common.groups,
        schedule=common.schedule,
        groups=agents.group,
        seeds=agents.seed,
        used=used,
    ).train(agents.start)


@functools.lru_cache(maxsize=256)
def _compiled(build: Build, spec: LoopSpec, simd: bool) -> Callable[..., Record]:
    if simd:
        return OneKernel(functools.partial(_simd, spec), wide=True)
    train = jax.jit(functools.partial(_train_one, build, spec), inline=True)
    return OneKernel(functools.partial(_sequential, train), wide=spec.in_state_space)


@dataclasses.dataclass(frozen=True, kw_only=True)
class BatchLoop:
    """The compiled loop, with the arguments that a whole batch shares."""

    build: Build
    spec: LoopSpec
    shared: Tree
    epsilons: np.ndarray  # [episodes]
    seeds: np.ndarray  # [trials, 2]
    compile_quickly: bool  # As in `WholeStage`.

    def train(self, packed: Packed) -> Record:
        """Returns the records of all agents, along the first axis."""
        trials, total = len(self.seeds), len(packed.starts)
        widths, done, records = self._widths(packed), 0, []
        seeds, items = np.tile(self.seeds, (total // trials, 1)), np.arange(total) // trials

        # A large task takes several calls for one item, whose arrays should be sent only once.
        @functools.lru_cache(1)
        def common_from(first: int, count: int) -> _Common:
            groups = jax.tree.map(lambda x: pad_rows(x[first:][:count], count), packed.groups)
            common = _Common(self.shared, groups, self._schedule)
            return jax.device_put(common) if trials > widths.agents else common

        while done < total:
            first = done // trials
            rows = slice(done, min(done + widths.agents, (first + widths.groups) * trials, total))
            agents = _PerAgent(np.uint32(items[rows] - first), packed.starts[rows], seeds[rows])
            records.append(self._call(common_from(first, widths.groups), agents, widths.agents))
            done = rows.stop
        return Record.joined(records)

    def _call(self, common: _Common, agents: _PerAgent, width: int) -> Sequence[np.ndarray | None]:
        used, spec = len(agents.seed), self.spec
        pays = _SIMD_IS_FASTER and used >= LANES and not self.compile_quickly
        simd = pays and spec.in_state_space
        padded = _PerAgent._make(pad_rows(x, width + simd) for x in agents)
        record = _compiled(self.build, spec, simd)(common, padded, np.uint32(used))
        return [x if x is None else np.asarray(x)[:used] for x in record]

    @functools.cached_property
    def _schedule(self) -> Schedule:
        return Schedule.of(self.epsilons, bucket(len(self.epsilons), 512))

    def _widths(self, packed: Packed) -> _Widths:
        agent_bytes = packed.starts[0].nbytes + self._schedule.epsilons.nbytes
        group_bytes = _row_bytes(packed.groups)
        agents = max(1, min(_KERNEL_BYTES // agent_bytes, _KERNEL_AGENTS))
        return _Widths(agents, max(1, min(_KERNEL_BYTES // group_bytes, agents, _KERNEL_GROUPS)))


def _row_bytes(tree: Tree) -> int:
    return sum(leaf[0].nbytes for leaf in jax.tree.leaves(tree))
