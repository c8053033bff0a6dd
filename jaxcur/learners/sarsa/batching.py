"""Runs `train_agent` over a batch: in one kernel on a CPU, and under `vmap` elsewhere."""

import dataclasses
import functools
import math
from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from jaxcur.domains.arrays import Tree
from jaxcur.learners.indexing import count_up, get, put
from jaxcur.learners.kernel import OneKernel
from jaxcur.learners.sarsa.engine import Build, Packed, bucket, pad_rows
from jaxcur.learners.sarsa.episodes import AGENTS_AXIS, CHANCE_SCALE, Record, Schedule, train_agent
from jaxcur.learners.sarsa.spec import LoopSpec

# A kernel skips unused lanes, so its batch only has to be large enough to hide the call's cost.
_KERNEL_AGENTS, _KERNEL_GROUPS, _KERNEL_BYTES = 80, 8, 2**20


class _Common(NamedTuple):
    """What all agents in a call share."""

    shared: Tree  # From `Engine.shared`.
    groups: Tree  # Each item's `Packed.group`, stacked.
    schedule: Schedule


class _Lanes(NamedTuple):
    """What each agent has of its own, along the first axis."""

    group: Tree  # Its item's place in `groups`.
    start: Tree
    seed: Tree


class _Widths(NamedTuple):
    """The padded sizes of a call. Few sizes mean few compilations."""

    lanes: int
    groups: int


def _train_one(build: Build, spec: LoopSpec, common: _Common, lane: _Lanes) -> Record:
    world, traces = build(spec, common.shared, common.groups, lane.group)
    return train_agent(
        spec, world, traces, start=lane.start, seed=lane.seed, schedule=common.schedule
    )


def _side_by_side(train: jax.stages.Wrapped, common: _Common, lanes: _Lanes, _: Tree) -> Record:
    return jax.vmap(functools.partial(train, common), axis_name=AGENTS_AXIS)(lanes)


def _in_turn(train: jax.stages.Wrapped, common: _Common, lanes: _Lanes, used: jax.Array) -> Record:
    def lane_at(index: jax.Array | int) -> _Lanes:
        return jax.tree.map(lambda array: get(array, index), lanes)

    def train_next(index: jax.Array, records: Record) -> Record:
        record = train(common, lane_at(index))
        return jax.tree.map(lambda array, value: put(array, value, index), records, record)

    layout = jax.eval_shape(train, common, lane_at(0))
    empty = jax.tree.map(lambda leaf: jnp.zeros((len(lanes.seed), *leaf.shape), leaf.dtype), layout)
    return count_up(0, used, train_next, empty)


@functools.lru_cache(maxsize=256)
def _compiled(build: Build, spec: LoopSpec) -> Callable[..., Record]:
    train = jax.jit(functools.partial(_train_one, build, spec), inline=True)
    if spec.lockstep:
        return jax.jit(functools.partial(_side_by_side, train))
    return OneKernel(functools.partial(_in_turn, train))


@dataclasses.dataclass(frozen=True, kw_only=True)
class Loop:
    """The compiled loop, with the arguments that a whole batch shares."""

    build: Build
    spec: LoopSpec
    shared: Tree
    epsilons: np.ndarray  # [episodes]
    seeds: np.ndarray  # [trials, 2]

    def train(self, batch: Sequence[Packed]) -> Iterator[Record]:
        """Yields a record for each item, with the trials along its first axis."""
        widths = self._widths(batch)
        items_per_call = min(widths.groups, max(1, widths.lanes // len(self.seeds)))
        for first in range(0, len(batch), items_per_call):
            yield from self._train_items(batch[first : first + items_per_call], widths)

    def _train_items(self, items: Sequence[Packed], widths: _Widths) -> list[Record]:
        groups = jax.tree.map(lambda *x: np.stack(x), *(item.group for item in items))
        common = _Common(self.shared, _padded(groups, widths.groups), self._schedule)
        if len(self.seeds) <= widths.lanes:
            return self._call(common, items, slice(None), widths)
        # A large task takes several calls, and its arrays should be sent only once.
        common = jax.device_put(common)
        firsts = range(0, len(self.seeds), widths.lanes)
        parts = [self._call(common, items, slice(n, n + widths.lanes), widths) for n in firsts]
        return [jax.tree.map(_joined, *records) for records in zip(*parts, strict=True)]

    def _call(
        self, common: _Common, items: Sequence[Packed], trials: slice, widths: _Widths
    ) -> list[Record]:
        seeds = self.seeds[trials]
        lanes = _Lanes(
            group=np.repeat(np.arange(len(items), dtype=np.uint32), len(seeds)),
            start=_joined(*(item.starts[trials] for item in items)),
            seed=np.tile(seeds, (len(items), 1)),
        )
        used = len(lanes.seed)
        compiled = _compiled(self.build, self.spec)
        records = jax.device_get(compiled(common, _padded(lanes, widths.lanes), np.uint32(used)))
        rows = (slice(first, first + len(seeds)) for first in range(0, used, len(seeds)))
        return [Record._make(x if x is None else x[each] for x in records) for each in rows]

    @functools.cached_property
    def _schedule(self) -> Schedule:
        chances = np.rint(self.epsilons * CHANCE_SCALE).astype(np.uint32)
        return Schedule(pad_rows(chances, bucket(len(chances), 512)), np.uint32(len(chances)))

    def _widths(self, batch: Sequence[Packed]) -> _Widths:
        trials = len(self.seeds)
        if self.spec.lockstep:
            lanes = 4 ** math.ceil(math.log(len(batch) * trials, 4))
            return _Widths(lanes, -(-lanes // trials))
        agent_bytes = batch[0].starts[0].nbytes + self._schedule.epsilons.nbytes
        group_bytes = sum(leaf.nbytes for leaf in jax.tree.leaves(batch[0].group))
        lanes = max(1, min(_KERNEL_BYTES // agent_bytes, _KERNEL_AGENTS))
        return _Widths(lanes, max(1, min(_KERNEL_BYTES // group_bytes, lanes, _KERNEL_GROUPS)))


def _padded(tree: Tree, rows: int) -> Tree:
    return jax.tree.map(lambda array: pad_rows(array, rows), tree)


def _joined(*arrays: np.ndarray) -> np.ndarray:
    return np.concatenate(arrays) if len(arrays) > 1 else arrays[0]
