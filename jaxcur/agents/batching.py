"""Runs `train_agent` over a batch: in one kernel on a CPU, and under `vmap` elsewhere."""

import functools
import math
from collections.abc import Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from jaxcur.agents.engine import Packed, bucket, pad_rows
from jaxcur.agents.episodes import AGENTS_AXIS, CHANCE_SCALE, Record, train_agent
from jaxcur.agents.indexing import count_up, get, put
from jaxcur.agents.kernel import one_kernel
from jaxcur.agents.rules import Rules

# A kernel skips unused places, so its batch only has to be large enough to hide the call's cost.
_KERNEL_AGENTS, _KERNEL_GROUPS, _KERNEL_BYTES = 80, 8, 2**20


def _train_one(build: Any, rules: Rules, common: Any, agent: Any) -> Record:
    shared, groups, epsilons, episodes = common
    group, start, seed = agent
    world, traces = build(rules, shared, groups, group)
    return train_agent(rules, world, traces, start, seed, epsilons, episodes)


def _side_by_side(train: Any, common: Any, agents: Any, count: Any) -> Record:
    return jax.vmap(functools.partial(train, common), axis_name=AGENTS_AXIS)(agents)


def _in_turn(train: Any, common: Any, agents: Any, count: Any) -> Record:
    def agent_at(index: Any) -> Any:
        return jax.tree.map(lambda array: get(array, index), agents)

    def train_next(index: jax.Array, records: Record) -> Record:
        record = train(common, agent_at(index))
        return jax.tree.map(lambda array, value: put(array, value, index), records, record)

    layout = train.eval_shape(common, agent_at(0))
    empty = jax.tree.map(lambda leaf: jnp.zeros((len(agents[0]), *leaf.shape), leaf.dtype), layout)
    return count_up(0, count, train_next, empty)


@functools.lru_cache(maxsize=256)
def _compiled(build: Any, rules: Rules) -> Any:
    train = jax.jit(functools.partial(_train_one, build, rules), inline=True)
    if rules.lockstep:
        return jax.jit(functools.partial(_side_by_side, train))
    return one_kernel(functools.partial(_in_turn, train))


def train_batch(
    build: Any,
    rules: Rules,
    shared: Any,
    batch: Sequence[Packed],
    seeds: np.ndarray,
    epsilons: np.ndarray,
) -> list[Record]:
    """Returns a record for each item of `batch`, with the trials along its first axis."""
    trials, episodes = len(seeds), len(epsilons)
    chances = pad_rows(np.rint(epsilons * CHANCE_SCALE).astype(np.uint32), bucket(episodes, 512))
    width, group_width = _widths(rules, batch, trials, chances.nbytes)
    span, items_per_call = min(trials, width), min(group_width, max(1, width // trials))
    parts: list[list[Record]] = [[] for _ in batch]
    for first in range(0, len(batch), items_per_call):
        items = batch[first : first + items_per_call]
        groups = jax.tree.map(lambda *x: np.stack(x), *(item.group for item in items))
        common = shared, _padded(groups, group_width), chances, np.uint32(episodes)
        # A large task takes a call for each trial, and its tables should be sent only once.
        common = jax.device_put(common) if span < trials else common
        for some in (slice(trial, trial + span) for trial in range(0, trials, span)):
            count = len(seeds[some])
            agents = (
                np.repeat(np.arange(len(items), dtype=np.uint32), count),
                _joined(*(item.starts[some] for item in items)),
                np.tile(seeds[some], (len(items), 1)),
            )
            total = np.uint32(count * len(items))
            records = jax.device_get(_compiled(build, rules)(common, _padded(agents, width), total))
            for i in range(len(items)):
                rows = slice(i * count, (i + 1) * count)
                parts[first + i].append(Record._make(x if x is None else x[rows] for x in records))
    return [jax.tree.map(_joined, *part) for part in parts]


def _widths(rules: Rules, batch: Sequence[Packed], trials: int, extra: int) -> tuple[int, int]:
    """Returns the agents and the curricula in each call. Few sizes mean few compilations."""
    if rules.lockstep:
        width = 4 ** math.ceil(math.log(len(batch) * trials, 4))
        return width, -(-width // trials)
    agent_bytes = batch[0].starts[0].nbytes + extra
    group_bytes = sum(leaf.nbytes for leaf in jax.tree.leaves(batch[0].group))
    width = np.clip(_KERNEL_BYTES // agent_bytes, 1, _KERNEL_AGENTS)
    return int(width), int(np.clip(_KERNEL_BYTES // group_bytes, 1, min(width, _KERNEL_GROUPS)))


def _padded(tree: Any, rows: int) -> Any:
    return jax.tree.map(lambda array: pad_rows(array, rows), tree)


def _joined(*arrays: np.ndarray) -> np.ndarray:
    return np.concatenate(arrays) if len(arrays) > 1 else arrays[0]
