"""Runs `train_agent` over a batch: in one kernel on a CPU, and under `vmap` elsewhere."""

import functools
import math
from collections.abc import Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.experimental.xla_metadata import set_xla_metadata

from jaxcur.agents.engine import Packed, bucket, pad_rows
from jaxcur.agents.episodes import AGENTS_AXIS, CHANCE_SCALE, Record, train_agent
from jaxcur.agents.indexing import count_up, get, put
from jaxcur.agents.rules import Rules

# A kernel skips unused places, so its batch only has to be large enough to hide the call's cost.
_KERNEL_AGENTS, _KERNEL_GROUPS, _KERNEL_BYTES = 80, 8, 2**20


def _train_one(build: Any, rules: Rules, common: Any, agent: Any) -> Record:
    shared, groups, epsilons, episodes = common
    group, start, seed = agent
    world, traces = build(rules, shared, groups, group)
    return train_agent(rules, world, traces, start, seed, epsilons, episodes)


@functools.partial(jax.jit, static_argnums=(0, 1))
def _side_by_side(build: Any, rules: Rules, common: Any, agents: Any, count: Any) -> Record:
    train = functools.partial(_train_one, build, rules, common)
    return jax.vmap(train, axis_name=AGENTS_AXIS)(agents)


@functools.partial(jax.jit, static_argnums=(0, 1))
def _in_turn(build: Any, rules: Rules, common: Any, agents: Any, count: Any) -> Record:
    train = jax.jit(functools.partial(_train_one, build, rules), inline=True)

    def agent_at(index: Any) -> Any:
        return jax.tree.map(lambda array: get(array, index), agents)

    def train_next(index: jax.Array, records: Record) -> Record:
        record = train(common, agent_at(index))
        return jax.tree.map(lambda array, value: put(array, value, index), records, record)

    layout = train.eval_shape(common, agent_at(0))
    empty = jax.tree.map(lambda leaf: jnp.zeros((len(agents[0]), *leaf.shape), leaf.dtype), layout)
    return count_up(0, count, train_next, empty)


def _one_kernel(build: Any, rules: Rules, common: Any, agents: Any, count: Any) -> Record:
    # With this tag XLA emits one function for the call, and does not dispatch each operation.
    records = _in_turn(build, rules, common, agents, count)
    return set_xla_metadata(records, xla_cpu_small_call="true", inlineable="false")


_one_kernel_compiled = jax.jit(
    _one_kernel,
    static_argnums=(0, 1),
    compiler_options={
        # Without this, XLA copies the table at each step rather than write after reading.
        "xla_cpu_copy_insertion_use_region_analysis": True,
        # Library calls cannot be part of the kernel.
        "xla_cpu_experimental_ynn_fusion_type": "",
    },
)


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
    starts = np.concatenate([item.starts for item in batch]) if batch[1:] else batch[0].starts
    everyone = np.repeat(np.arange(len(batch), dtype=np.uint32), trials), starts
    all_seeds = np.tile(seeds, (len(batch), 1))
    if rules.lockstep:
        run, width = _side_by_side, 4 ** math.ceil(math.log(len(starts), 4))
        group_width = -(-width // trials)
    else:
        run = _one_kernel_compiled
        group_bytes = sum(leaf.nbytes for leaf in jax.tree.leaves(batch[0].group))
        width = np.clip(_KERNEL_BYTES // (starts[0].nbytes + chances.nbytes), 1, _KERNEL_AGENTS)
        group_width = np.clip(_KERNEL_BYTES // group_bytes, 1, _KERNEL_GROUPS)

    parts, first = [], 0
    while first < len(starts):
        first_group = first // trials
        last = min(first + width, (first_group + group_width) * trials, len(starts))
        members = [item.group for item in batch[first_group : -(-last // trials)]]
        groups = jax.tree.map(lambda *arrays: _stack(arrays, group_width), *members)
        agents = everyone[0][first:last] - first_group, starts[first:last], all_seeds[first:last]
        common = shared, groups, chances, np.uint32(episodes)
        padded = tuple(pad_rows(array, width) for array in agents)
        records = run(build, rules, common, padded, np.uint32(last - first))
        parts.append([None if x is None else np.asarray(x)[: last - first] for x in records])
        first = int(last)
    fields = [None if arrays[0] is None else np.concatenate(arrays) for arrays in zip(*parts, strict=True)]
    return [
        Record._make(None if x is None else x[i * trials : (i + 1) * trials] for x in fields)
        for i in range(len(batch))
    ]


def _stack(arrays: Sequence[np.ndarray], rows: int) -> np.ndarray:
    return pad_rows(np.stack(arrays), rows) if rows > 1 else arrays[0][None]
