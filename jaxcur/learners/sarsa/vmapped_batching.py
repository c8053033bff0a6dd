"""Trains the agents of many tasks in one call under `vmap`, or in as few calls as fit the device.

`train_cohorts` groups the agents, `StackedTasks` pads and stacks their tasks, and `batched_call` is
the one `jit` of a `vmap`.
"""

import dataclasses
import functools
import math
from collections.abc import Callable, Hashable, Sequence
from typing import NamedTuple

import jax
import numpy as np

from jaxcur.envs.stacking import Stack
from jaxcur.learners.features import inputs_of
from jaxcur.learners.sarsa.engines import (
    DirectEngine,
    Engine,
    Item,
    Lesson,
    WeightSpaceEngine,
    feature_rows,
)
from jaxcur.learners.sarsa.episodes import Record, Schedule
from jaxcur.learners.sarsa.settings import LoopSpec
from jaxcur.learners.sarsa.step import World
from jaxcur.learners.sarsa.tiles import TileLayer
from jaxcur.learners.sarsa.vmapped_loop import (
    AGENTS_AXIS,
    VmappedStateTraces,
    VmappedTraces,
    VmappedWeightTraces,
    train_agent,
)
from jaxcur.learners.sarsa.worlds import (
    ComputedSlots,
    FeatureData,
    ListedSlots,
    Tables,
    TabulatedWorld,
    features_shape,
    with_equal_states,
    world_in_stack,
)
from jaxcur.xla import device, dynamic_batching
from jaxcur.xla.arrays import Array, Tree, bucket, grouped_indices, power_of_four, tree_bytes
from jaxcur.xla.indexing import get

# A call's width is its number of agents, with padding. Each width takes seconds to compile, so
# there are few, of which the last fills a card. At a width of 1, XLA would drop the axis and round
# differently.
WIDTHS = (8, 64, 512, 4096, 16384, 32768)
_USUAL_WIDTH = 4096  # On a card, a narrower call is hardly faster.
_PADDING_BYTES = 2**27  # The most that a card spends on reaching one of the widths.
_PADDING_ON_A_CPU = 64  # Agents.
CALLS_AT_ONCE = 4  # Each call has a thread, which packs its arrays while another call trains.
_DEVICE_COPIES = 12  # Of an agent's start: with traces and padded actions, in and out of loops.
# Each agent gets a copy of a stacked domain's arrays. A larger domain has a call to itself.
_STACKED_DOMAIN_BYTES = 2**18
_TABLE_BYTES = 2**27  # Below this, a stack is padded generously, so that calls share a program.


class Cohort(NamedTuple):
    """Items that train in one task with the same seeds, and have the same `call_key`."""

    lesson: Lesson
    items: Sequence[Item]
    seeds: np.ndarray  # [trials, 2]

    @property
    def size(self) -> int:
        """The number of agents."""
        return len(self.items) * len(self.seeds)


def call_key(lesson: Lesson, layers: Sequence[TileLayer]) -> Hashable:
    """Returns a key that is equal for agents that can share a call without much padding."""
    engine = lesson.engine
    task = engine.task
    key = type(engine), dataclasses.replace(lesson.spec, max_steps=0)
    if not isinstance(engine, WeightSpaceEngine):
        return key
    slots, _ = engine.start_shape(layers)
    sizes = _size_class(slots, 2**13), _size_class(len(task.listing or ()), 2**12)
    if not isinstance(engine, DirectEngine):
        return key, sizes
    if tree_bytes(lesson.dynamics) > _STACKED_DOMAIN_BYTES:
        return key, sizes, engine
    leaves, structure = jax.tree.flatten(lesson.dynamics)
    inputs = ("listed", task.listing.codes.shape[1]) if task.listing else len(inputs_of(task))
    return key, sizes, inputs, structure, *((leaf.shape, leaf.dtype) for leaf in leaves)


def _size_class(size: int, least: int) -> int:
    """Sizes up to `least` are in class 0, and each later class reaches eight times as far."""
    return math.ceil(math.log2(max(1, size / least)) / 3)


def train_cohorts(cohorts: Sequence[Cohort]) -> list[Record]:
    """Returns each cohort's records, with its agents along the first axis.

    Under `dynamic_batching.run_together`, the cohorts of all threads share their calls.
    """
    return dynamic_batching.call(train_cohorts, _train_all, cohorts)


def _train_all(cohorts: Sequence[Cohort]) -> list[Record]:
    def key(cohort: Cohort) -> Hashable:
        episodes = _size_class(len(cohort.lesson.epsilons), 512)
        return call_key(cohort.lesson, cohort.items[0].layers), episodes

    records: dict[int, Record] = {}
    for indices in grouped_indices(map(key, cohorts)):
        record = _train_alike([cohorts[index] for index in indices])
        first = 0
        for index in indices:
            records[index] = record.rows(slice(first, first + cohorts[index].size))
            first += cohorts[index].size
    return [records[index] for index in range(len(cohorts))]


def _train_alike(cohorts: Sequence[Cohort]) -> Record:
    """Takes as many agents in each call as fit, and half as many whenever memory runs out."""
    batch = _Batch(cohorts)
    most = batch.most_agents()
    parts = []
    done = 0
    while done < batch.size:
        used = min(most, batch.size - done)
        width = min(most, batch.padded_width(used))
        try:
            record = batched_call(*batch.arguments(done, done + used, width))
            parts.append(record.rows(slice(used)))
            done += used
        except device.OUT_OF_MEMORY_ERRORS as error:
            if width == 1 or not device.is_out_of_memory(error):
                raise
            most = width // 2
    return Record.joined(parts)


class _AgentGroup(NamedTuple):
    """Agents in one task with the same layers, who therefore have the same features."""

    engine: Engine
    layers: tuple[TileLayer, ...]

    @classmethod
    def of(cls, engine: Engine, layers: Sequence[TileLayer]) -> "_AgentGroup":
        # Overlaps are sums of whole numbers, so in state space the order makes no difference.
        in_order = layers if isinstance(engine, WeightSpaceEngine) else sorted(layers, key=id)
        return cls(engine, tuple(in_order))


class StackedTasks(NamedTuple):
    """All that the agents of a call share. Task 0 has no episodes, and pads the call."""

    dynamics: Tables | Stack  # With a first axis of tasks.
    schedules: Schedule  # Fields [tasks, ...]
    max_steps: Array  # [tasks]
    features: FeatureData  # [groups, ...] from `Engine.group_data`
    layer_counts: Array  # [groups]
    step_sizes: Array  # [groups]

    @classmethod
    def of(
        cls, lessons: Sequence[Lesson], groups: Sequence[_AgentGroup], width: int
    ) -> "StackedTasks":
        """Stacks lessons and groups that have one `call_key`, for a call of `width` agents.

        The first lesson becomes task 1.
        """
        episodes = bucket(max(len(lesson.epsilons) for lesson in lessons), 256)
        schedules = [Schedule.of(np.zeros(0), episodes)]
        schedules += [Schedule.of(lesson.epsilons, episodes) for lesson in lessons]
        tasks = [lessons[0], *lessons]
        features = _features(groups, lessons)
        task_rows = _padded_rows(len(tasks), tree_bytes(lessons[0].dynamics), usual=32)
        group_rows = _padded_rows(
            len(groups), max(map(tree_bytes, features)), usual=min(width // 16, 1024)
        )
        max_steps = [np.uint32(task.spec.max_steps) for task in tasks]
        layer_counts = [np.uint32(len(group.layers)) for group in groups]
        step_sizes = [group.engine.step_size(len(group.layers)) for group in groups]
        return cls(
            dynamics=_stacked_dynamics(tasks, task_rows),
            schedules=_padded_stack(schedules, task_rows),
            max_steps=_padded_stack(max_steps, task_rows),
            features=_padded_stack(features, group_rows),
            layer_counts=_padded_stack(layer_counts, group_rows),
            step_sizes=_padded_stack(step_sizes, group_rows),
        )

    def build(
        self, spec: LoopSpec, task: jax.Array, group: jax.Array
    ) -> tuple[World, VmappedTraces]:
        """Returns the world and the traces of the agent with these indices. It runs under `jit`."""
        if spec.in_state_space:
            assert isinstance(self.dynamics, Tables)
            assert not isinstance(self.features, ListedSlots | ComputedSlots)
            traces = VmappedStateTraces(spec, self.features, group)
            return TabulatedWorld(self.dynamics, task=task), traces
        world = world_in_stack(self.dynamics, self.features, task=task, group=group)
        step_size = get(self.step_sizes, group)
        layer_count = get(self.layer_counts, group)
        return world, VmappedWeightTraces(spec, step_size, layer_count, features_shape(world))


def _padded_rows(count: int, row_bytes: int, *, usual: int) -> int:
    """Returns the rows of a stack: the usual number or more, unless that takes too much memory."""
    generous = max(usual, power_of_four(count))
    return generous if generous * row_bytes <= _TABLE_BYTES else bucket(count, 1)


def _features(groups: Sequence[_AgentGroup], lessons: Sequence[Lesson]) -> list[FeatureData]:
    """Returns each group's `Engine.group_data`, in shapes that `_padded_stack` may pad."""
    rows = feature_rows(max(len(group.layers) for group in groups))
    features = [group.engine.group_data(group.layers, rows) for group in groups]
    if lessons[0].spec.in_state_space:
        # The overlaps must be as large as the tables, and the largest task may have no group here.
        states = max(lesson.engine.start_shape(())[1] for lesson in lessons)
        overlaps = np.asarray(features[0])
        features[0] = np.pad(overlaps, (0, states - len(overlaps)))
    if isinstance(features[0], ListedSlots):
        return with_equal_states(features)  # Zeros would break the hash table.
    return features


def _stacked_dynamics(lessons: Sequence[Lesson], rows: int) -> Tables | Stack:
    dynamics = [lesson.dynamics for lesson in lessons]
    if isinstance(dynamics[0], Tables):
        return _padded_stack(dynamics, rows)
    if tree_bytes(dynamics[0]) > _STACKED_DOMAIN_BYTES:
        return Stack.of(dynamics[:1])
    # Even a single task is stacked, so that it is compiled as it would be among others.
    return Stack(_padded_stack(dynamics, rows), (True,) * len(jax.tree.leaves(dynamics[0])))


def _padded_stack(trees: Sequence[Tree], rows: int) -> Tree:
    """Stacks each leaf, and pads it with zeros to `rows` and to the largest of its shapes."""

    def stack(*leaves: Array) -> np.ndarray:
        shape = map(max, zip(*(leaf.shape for leaf in leaves), strict=True))
        stacked = np.zeros((rows, *shape), leaves[0].dtype)
        for row, leaf in enumerate(leaves):
            corner = tuple(slice(size) for size in leaf.shape)
            stacked[row, ...][corner] = leaf
        return stacked

    return jax.tree.map(stack, *trees)


class Agents(NamedTuple):
    """What each agent in a call has of its own, along the first axis."""

    task: Array  # An index into the tasks of `StackedTasks`.
    group: Array  # An index into the groups.
    start: Array
    seed: Array


class _Batch:
    """The agents of some cohorts in one sequence: by cohort, then by item, and then by trial."""

    def __init__(self, cohorts: Sequence[Cohort]) -> None:
        self._cohorts = cohorts
        self.size = sum(cohort.size for cohort in cohorts)
        shapes = [
            lesson.engine.start_shape(item.layers) for lesson, items, _ in cohorts for item in items
        ]
        self._start_shape = tuple(map(max, zip(*shapes, strict=True)))

    def most_agents(self) -> int:
        """Returns how many agents, as a power of two, should fit in the device's memory."""
        agent_bytes = 1
        for lesson, items, seeds in self._cohorts:
            largest = max(items, key=lambda item: sum(layer.slots for layer in item.layers))
            agent_bytes = max(agent_bytes, bytes_for_an_agent(lesson, largest.layers, len(seeds)))
        room = (device.device_bytes() or math.inf) / 2
        return 1 << max(0, math.floor(math.log2(min(room / agent_bytes, WIDTHS[-1]))))

    def padded_width(self, agents: int) -> int:
        """Returns one of `WIDTHS` if the padding is cheap, and otherwise a power of two."""
        if device.is_accelerator():
            padding = _PADDING_BYTES // (4 * math.prod(self._start_shape))
        else:
            padding = _PADDING_ON_A_CPU
        widths = [width for width in WIDTHS if agents <= width <= agents + padding]
        if _USUAL_WIDTH in widths:
            return _USUAL_WIDTH
        return widths[0] if widths else bucket(agents, 2)

    def arguments(self, first: int, stop: int, width: int) -> tuple[LoopSpec, StackedTasks, Agents]:
        """Returns what `batched_call` takes for agents `first` to `stop`, padded to `width`."""
        # Every call gets all tasks, so that all calls' records have one shape.
        lessons = list(dict.fromkeys(cohort.lesson for cohort in self._cohorts))
        task_indices = {lesson: index for index, lesson in enumerate(lessons, 1)}
        group_indices: dict[_AgentGroup, int] = {}
        task_of = np.zeros(width, np.uint32)  # The padding stays in task 0.
        group_of = np.zeros(width, np.uint32)
        start_of = np.zeros((width, *self._start_shape), np.float32)
        seed_of = np.zeros((width, 2), np.uint32)
        offset = -first  # The row that an item's first trial has in the call, or would have.
        for lesson, items, seeds in self._cohorts:
            for item in items:
                trials = slice(max(0, -offset), min(len(seeds), stop - first - offset))
                rows = slice(offset + trials.start, offset + trials.stop)
                offset += len(seeds)
                if trials.start >= trials.stop:
                    continue
                group = _AgentGroup.of(lesson.engine, item.layers)
                task_of[rows] = task_indices[lesson]
                group_of[rows] = group_indices.setdefault(group, len(group_indices))
                seed_of[rows] = seeds[trials]
                weights = tuple(layer[:, trials] for layer in item.weights)
                lesson.engine.write_start(Item(item.layers, weights), start_of[rows])
        longest = max(lesson.spec.max_steps for lesson in lessons)
        spec = dataclasses.replace(lessons[0].spec, max_steps=longest)
        tasks = StackedTasks.of(lessons, list(group_indices), width)
        return spec, tasks, Agents(task=task_of, group=group_of, start=start_of, seed=seed_of)


def bytes_for_an_agent(lesson: Lesson, layers: Sequence[TileLayer], trials: int) -> int:
    """Estimates the device's memory for one agent, with its part of what its trials share."""
    engine = lesson.engine
    start = 4 * math.prod(engine.start_shape(layers))
    curves = 4 * bucket(len(lesson.epsilons), 256)
    total = _DEVICE_COPIES * (start + curves + engine.ring_bytes(lesson.spec, layers))
    if isinstance(engine, DirectEngine) and tree_bytes(lesson.dynamics) <= _STACKED_DOMAIN_BYTES:
        total += tree_bytes(lesson.dynamics)
    return total + 4 * tree_bytes(engine.group_data(layers)) // trials


@functools.partial(jax.jit, static_argnums=0)
def batched_call(spec: LoopSpec, tasks: StackedTasks, agents: Agents) -> Record:
    """Trains every agent in its own task, to that task's end, and returns all agents' records."""

    def train(task: jax.Array, group: jax.Array, start: jax.Array, seed: jax.Array) -> Record:
        world, traces = tasks.build(spec, task, group)
        return train_agent(
            spec,
            world,
            traces,
            start=start,
            seed=seed,
            schedules=tasks.schedules,
            task=task,
            max_steps=get(tasks.max_steps, task),
        )

    train_all: Callable[..., Record] = jax.vmap(train, axis_name=AGENTS_AXIS)
    return train_all(agents.task, agents.group, agents.start, agents.seed)
