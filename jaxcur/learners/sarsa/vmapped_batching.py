"""Trains the agents of many tasks in one call under `vmap`, or in as few as fit the device."""

import dataclasses
import functools
import math
from collections.abc import Hashable, Sequence
from typing import NamedTuple

import jax
import numpy as np

from jaxcur.learners.sarsa.engine import Engine, Item
from jaxcur.learners.sarsa.episodes import Record
from jaxcur.learners.sarsa.spec import LoopSpec
from jaxcur.learners.sarsa.tiles import TileLayer
from jaxcur.learners.sarsa.vmapped_episodes import AGENTS_AXIS, train_agent
from jaxcur.learners.sarsa.vmapped_tasks import Group, Lesson, StackedTasks, call_key, size_class
from jaxcur.xla import device, dynamic_batching
from jaxcur.xla.arrays import Tree, bucket, grouped_indices, tree_bytes
from jaxcur.xla.indexing import get

# Each width takes seconds to compile, so there are few. The last one fills a card. A width of 1 is
# avoided, since XLA then drops the axis and rounds differently.
WIDTHS = (8, 64, 512, 4096, 16384, 32768)
_USUAL_WIDTH = 4096  # On a card, a narrower call is hardly faster.
_PADDING_BYTES, _PADDING_ON_A_CPU = 2**27, 64  # The most that is spent to reach one of the widths.
CALLS_AT_ONCE = 4  # Each call has a thread, which packs its arrays while another call trains.
_DEVICE_COPIES = 12  # Of an agent's start: with traces and padded actions, in and out of loops.


class Cohort(NamedTuple):
    """Items that train on one task with the same seeds, and have the same `call_key`."""

    lesson: Lesson
    items: Sequence[Item]
    seeds: np.ndarray  # [trials, 2]

    @property
    def engine(self) -> Engine:
        return self.lesson.engine

    @property
    def size(self) -> int:
        return len(self.items) * len(self.seeds)


class Agents(NamedTuple):
    """Fields [agents, ...]"""

    task: Tree  # Its rows in `StackedTasks`.
    group: Tree
    start: Tree
    seed: Tree


def train_cohorts(cohorts: Sequence[Cohort]) -> list[Record]:
    """Returns each cohort's records, with its agents along the first axis.

    Under `dynamic_batching.run_together`, the cohorts of all threads share their calls.
    """
    return dynamic_batching.call(train_cohorts, _train_all, cohorts)


def _train_all(cohorts: Sequence[Cohort]) -> list[Record]:
    def key(cohort: Cohort) -> Hashable:
        episodes = size_class(len(cohort.lesson.epsilons), 512)
        return call_key(cohort.lesson, cohort.items[0].layers), episodes

    records: dict[int, Record] = {}
    for indices in grouped_indices(map(key, cohorts)):
        alike = [cohorts[index] for index in indices]
        whole, ends = _train_alike(alike), np.cumsum([cohort.size for cohort in alike])
        for index, end in zip(indices, ends, strict=True):
            own = slice(end - cohorts[index].size, end)
            records[index] = Record._make(x if x is None else x[own] for x in whole)
    return [records[index] for index in range(len(cohorts))]


def _train_alike(cohorts: Sequence[Cohort]) -> Record:
    """Takes as many agents in each call as fit, and half as many whenever memory runs out."""
    batch, parts, done = _Batch(cohorts), [], 0
    most = batch.most_agents()
    while done < batch.size:
        used = min(most, batch.size - done)
        width = min(most, batch.padded_width(used))
        try:
            record = call(*batch.arguments(done, done + used, width))
            parts.append([x if x is None else np.asarray(x)[:used] for x in record])
            done += used
        except device.OUT_OF_MEMORY_ERRORS as error:
            if width == 1 or not device.is_out_of_memory(error):
                raise
            most = width // 2
    return Record.joined(parts)


class _Batch:
    """The agents of some cohorts in one row: by cohort, then by item, and then by trial."""

    def __init__(self, cohorts: Sequence[Cohort]) -> None:
        self._cohorts, self.size = cohorts, sum(cohort.size for cohort in cohorts)
        shapes = [c.engine.start_shape(item.layers) for c in cohorts for item in c.items]
        self._start_shape = tuple(map(max, zip(*shapes, strict=True)))

    def most_agents(self) -> int:
        """Returns how many agents, as a power of two, should fit in the device's memory."""
        each = 1
        for lesson, items, seeds in self._cohorts:
            largest = max(items, key=lambda item: sum(layer.slots for layer in item.layers))
            each = max(each, bytes_for_an_agent(lesson, largest.layers, len(seeds)))
        room = (device.device_bytes() or math.inf) / 2
        return 1 << max(0, math.floor(math.log2(min(room / each, WIDTHS[-1]))))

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
        """Returns the arguments of `call` for these agents, padded to `width`."""
        # Every call gets all tasks, so that all calls' records have one shape.
        lessons = list(dict.fromkeys(cohort.lesson for cohort in self._cohorts))
        task_of = {lesson: task for task, lesson in enumerate(lessons, 1)}
        groups: dict[Group, int] = {}
        agents = Agents(
            task=np.zeros(width, np.uint32),  # Task 0 has no episodes, and suits the padding.
            group=np.zeros(width, np.uint32),
            start=np.zeros((width, *self._start_shape), np.float32),
            seed=np.zeros((width, 2), np.uint32),
        )
        offset = -first  # Of an item's first trial in the call.
        for lesson, items, seeds in self._cohorts:
            for item in items:
                trials = slice(max(0, -offset), min(len(seeds), stop - first - offset))
                rows = slice(offset + trials.start, offset + trials.stop)
                offset += len(seeds)
                if trials.start >= trials.stop:
                    continue
                group = Group.of(lesson.engine, item.layers)
                agents.task[rows] = task_of[lesson]
                agents.group[rows] = groups.setdefault(group, len(groups))
                agents.seed[rows] = seeds[trials]
                own = Item(item.layers, tuple(layer[:, trials] for layer in item.weights))
                lesson.engine.write_start(own, agents.start[rows])
        longest = max(lesson.spec.max_steps for lesson in lessons)
        spec = dataclasses.replace(lessons[0].spec, max_steps=longest)
        return spec, StackedTasks.of(lessons, list(groups), width), agents


def bytes_for_an_agent(lesson: Lesson, layers: Sequence[TileLayer], trials: int) -> int:
    """Estimates the device's memory for one agent, with its share of what its trials share."""
    engine = lesson.engine
    start = 4 * math.prod(engine.start_shape(layers))
    curves = 4 * bucket(len(lesson.epsilons), 256)
    features = tree_bytes(engine.group_data(layers))
    own = _DEVICE_COPIES * (start + curves + engine.ring_bytes(lesson.spec, layers))
    return own + lesson.domain_bytes + 4 * features // trials


@functools.partial(jax.jit, static_argnums=0)
def call(spec: LoopSpec, tasks: StackedTasks, agents: Agents) -> Record:
    """The batched call: every agent trains on its own task, to that task's end."""

    def train(agent: Agents) -> Record:
        world, traces = tasks.build(spec, agent.task, agent.group)
        return train_agent(
            spec,
            world,
            traces,
            start=agent.start,
            seed=agent.seed,
            schedules=tasks.schedules,
            task=agent.task,
            max_steps=get(tasks.max_steps, agent.task),
        )

    return jax.vmap(train, axis_name=AGENTS_AXIS)(agents)
