"""Stacks the tasks of one call under `vmap`, so that each agent finds its own by an index."""

import dataclasses
import functools
import math
from collections.abc import Hashable, Sequence
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from jaxcur.envs.stacking import Stack
from jaxcur.learners.features import inputs_of
from jaxcur.learners.sarsa.direct import DirectEngine, DomainWorld, Listed
from jaxcur.learners.sarsa.engine import Engine, WeightSpaceEngine, feature_rows, features_shape
from jaxcur.learners.sarsa.episodes import Schedule
from jaxcur.learners.sarsa.spec import LoopSpec
from jaxcur.learners.sarsa.step import World
from jaxcur.learners.sarsa.tabulated import TabulatedWorld
from jaxcur.learners.sarsa.tiles import TileLayer
from jaxcur.learners.sarsa.vmapped_traces import (
    VmappedStateTraces,
    VmappedTraces,
    VmappedWeightTraces,
)
from jaxcur.learners.sarsa.worlds import of_equal_length
from jaxcur.xla.arrays import Array, Tree, bucket, power_of_four, tree_bytes
from jaxcur.xla.indexing import get

# Each agent gets a copy of a stacked domain's arrays. A larger domain has a call to itself.
_STACKED_DOMAIN_BYTES = 2**18
_TABLE_BYTES = 2**27  # Below this, a stack is padded generously, so that calls share a program.


@dataclasses.dataclass(frozen=True, eq=False)
class Lesson:
    """A task, with how an agent is to train on it."""

    engine: Engine
    spec: LoopSpec
    epsilons: np.ndarray  # [episodes]

    @functools.cached_property
    def dynamics(self) -> Tree:
        """The task's tables, or its domain."""
        return self.engine.world_data()

    @property
    def domain_bytes(self) -> int:
        """What an agent's own copy of the domain takes, if it gets one."""
        size = tree_bytes(self.dynamics) if isinstance(self.engine, DirectEngine) else 0
        return size if size <= _STACKED_DOMAIN_BYTES else 0


class Group(NamedTuple):
    """Agents in one task with the same layers, who therefore have the same features."""

    engine: Engine
    layers: tuple[TileLayer, ...]

    @classmethod
    def of(cls, engine: Engine, layers: Sequence[TileLayer]) -> "Group":
        # Overlaps are sums of whole numbers, so in state space the order makes no difference.
        in_order = layers if isinstance(engine, WeightSpaceEngine) else sorted(layers, key=id)
        return cls(engine, tuple(in_order))


def size_class(size: int, least: int) -> int:
    """Sizes up to `least` are in class 0, and each later class reaches eight times as far."""
    return math.ceil(math.log2(max(1, size / least)) / 3)


def call_key(lesson: Lesson, layers: Sequence[TileLayer]) -> Hashable:
    """Returns a key that is equal for agents that can share a call without much padding."""
    engine, task = lesson.engine, lesson.engine.task
    key = type(engine), dataclasses.replace(lesson.spec, max_steps=0)
    if not isinstance(engine, WeightSpaceEngine):
        return key
    slots, _ = engine.start_shape(layers)
    sizes = size_class(slots, 2**13), size_class(len(task.listing or ()), 2**12)
    if not isinstance(engine, DirectEngine):
        return key, sizes
    if tree_bytes(lesson.dynamics) > _STACKED_DOMAIN_BYTES:
        return key, sizes, engine
    leaves, structure = jax.tree.flatten(lesson.dynamics)
    inputs = ("listed", task.listing.codes.shape[1]) if task.listing else len(inputs_of(task))
    return key, sizes, inputs, structure, *((leaf.shape, leaf.dtype) for leaf in leaves)


class StackedTasks(NamedTuple):
    """All that the agents of a call share. Task 0 has no episodes."""

    dynamics: tuple[Array, ...] | Stack  # [tasks, S, A] tables, or the domains.
    schedules: Schedule  # Fields [tasks, ...]
    max_steps: Array  # [tasks]
    features: Tree  # [groups, ...] from `Engine.group_data`
    layers: Array  # [groups] how many
    step_sizes: Array  # [groups]

    @classmethod
    def of(cls, lessons: Sequence[Lesson], groups: Sequence[Group], width: int) -> "StackedTasks":
        """Takes lessons and groups with one `call_key`, for a call of `width` agents.

        The first lesson becomes task 1.
        """
        episodes = bucket(max(len(lesson.epsilons) for lesson in lessons), 256)
        schedules = [Schedule.of(np.zeros(0), episodes)]
        schedules += [Schedule.of(lesson.epsilons, episodes) for lesson in lessons]
        tasks = [lessons[0], *lessons]
        features = _features(groups, lessons)
        task_rows = _rows(len(tasks), tree_bytes(lessons[0].dynamics), 32)
        group_rows = _rows(len(groups), max(map(tree_bytes, features)), min(width // 16, 1024))
        layers = [np.uint32(len(group.layers)) for group in groups]
        step_sizes = [group.engine.step_size(len(group.layers)) for group in groups]
        return cls(
            dynamics=_dynamics(tasks, task_rows),
            schedules=_stacked(schedules, task_rows),
            max_steps=_stacked([np.uint32(task.spec.max_steps) for task in tasks], task_rows),
            features=_stacked(features, group_rows),
            layers=_stacked(layers, group_rows),
            step_sizes=_stacked(step_sizes, group_rows),
        )

    def build(
        self, spec: LoopSpec, task: jax.Array, group: jax.Array
    ) -> tuple[World, VmappedTraces]:
        """Returns one agent's view of them. It runs under `jit`."""
        world: World
        if isinstance(self.dynamics, Stack):
            world = DomainWorld(self.dynamics.at(task).domain, self.features, group)
        elif spec.in_state_space:
            world = TabulatedWorld(self.dynamics, task=(task,))
            return world, VmappedStateTraces(spec, jnp.asarray(self.features), group)
        else:
            world = TabulatedWorld(self.dynamics, self.features, group, (task,))
        step_size, layers = get(self.step_sizes, group), get(self.layers, group)
        return world, VmappedWeightTraces(spec, step_size, layers, features_shape(world))


def _rows(count: int, row_bytes: int, usual: int) -> int:
    generous = max(usual, power_of_four(count))
    return generous if generous * row_bytes <= _TABLE_BYTES else bucket(count, 1)


def _features(groups: Sequence[Group], lessons: Sequence[Lesson]) -> list[Tree]:
    rows = feature_rows(max(len(group.layers) for group in groups))
    features = [group.engine.group_data(group.layers, rows) for group in groups]
    if lessons[0].spec.in_state_space:  # The task with the most states may have no group here.
        states = max(len(lesson.dynamics[0]) for lesson in lessons)
        features[0] = np.pad(features[0], (0, states - len(features[0])))
    return of_equal_length(features) if isinstance(features[0], Listed) else features


def _dynamics(lessons: Sequence[Lesson], rows: int) -> tuple[Array, ...] | Stack:
    dynamics = [lesson.dynamics for lesson in lessons]
    if not isinstance(lessons[0].engine, DirectEngine):
        return _stacked(dynamics, rows)
    if tree_bytes(dynamics[0]) > _STACKED_DOMAIN_BYTES:
        return Stack.of(dynamics[:1])
    # Even a single task is stacked, so that it is compiled as it would be among others.
    return Stack(_stacked(dynamics, rows), (True,) * len(jax.tree.leaves(dynamics[0])))


def _stacked(trees: Sequence[Tree], rows: int) -> Tree:
    """Stacks each leaf, and pads it with zeros to `rows` and to the largest of its shapes."""

    def stack(*leaves: Array) -> np.ndarray:
        shape = map(max, zip(*(leaf.shape for leaf in leaves), strict=True))
        stacked = np.zeros((rows, *shape), leaves[0].dtype)
        for row, leaf in enumerate(leaves):
            corner = tuple(slice(size) for size in leaf.shape)
            stacked[row, ...][corner] = leaf
        return stacked

    return jax.tree.map(stack, *trees)
