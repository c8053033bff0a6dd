"""Trains a whole stage of Sarsa(λ): in kernels on a CPU, or under `vmap`."""

from collections.abc import Iterator, Sequence

import numpy as np

from jaxcur.learners.curves import Curve
from jaxcur.learners.plan import WholeStage
from jaxcur.learners.sarsa.batching import BatchLoop
from jaxcur.learners.sarsa.engine import (
    Item,
    SarsaAgents,
    has_diverged,
)
from jaxcur.learners.sarsa.episodes import Record
from jaxcur.learners.sarsa.vmapped_batching import Cohort, train_cohorts
from jaxcur.learners.sarsa.vmapped_tasks import Lesson, call_key
from jaxcur.learners.session import TrainedBatch
from jaxcur.xla.arrays import grouped_indices

_PACKED_ITEMS, _PACKED_BYTES = 16, 2**23  # What is packed at once on a CPU stays in its caches.


def train_lesson(
    lesson: Lesson,
    batch: Sequence[SarsaAgents],
    items: Sequence[Item],
    seeds: np.ndarray,
    stage: WholeStage,
) -> list[TrainedBatch]:
    """Trains each item of `batch`, whose layers and weights are in `items`."""
    train = _under_vmap if lesson.spec.vmapped else _in_kernels
    # Weights that have diverged overflow, and the curve reports that.
    with np.errstate(over="ignore", invalid="ignore"):
        return [
            _leaving(lesson, batch, items, indices, record, stage)
            for indices, record in train(lesson, items, seeds, stage)
        ]


def _under_vmap(
    lesson: Lesson, items: Sequence[Item], seeds: np.ndarray, stage: WholeStage
) -> Iterator[tuple[list[int], Record]]:
    """Yields the indices of some items, and their agents' records."""
    groups = grouped_indices(call_key(lesson, item.layers) for item in items)
    cohorts = [Cohort(lesson, [items[index] for index in alike], seeds) for alike in groups]
    return zip(groups, train_cohorts(cohorts), strict=True)


def _in_kernels(
    lesson: Lesson, items: Sequence[Item], seeds: np.ndarray, stage: WholeStage
) -> Iterator[tuple[list[int], Record]]:
    """Like `_under_vmap`, for a CPU."""
    engine = lesson.engine
    for alike in grouped_indices(engine.shape(item.layers) for item in items):
        layers, weights = items[alike[0]]
        loop = BatchLoop(
            build=engine.build,
            spec=lesson.spec,
            shared=engine.shared(layers),
            epsilons=lesson.epsilons,
            seeds=seeds,
            compile_quickly=stage.compile_quickly,
        )
        fitting = max(1, _PACKED_BYTES // sum(own.nbytes for own in weights))
        size = min(fitting, _PACKED_ITEMS)
        for chosen in (alike[first : first + size] for first in range(0, len(alike), size)):
            yield chosen, loop.train(engine.pack([items[index] for index in chosen]))


def _leaving(
    lesson: Lesson,
    batch: Sequence[SarsaAgents],
    items: Sequence[Item],
    indices: Sequence[int],
    record: Record,
    stage: WholeStage,
) -> TrainedBatch:
    """Takes the records of the items at `indices`, and returns their agents and curves."""
    returns, before = record.returns[:, : stage.episodes], [batch[i].diverged for i in indices]
    evaluations = None
    if evaluation := lesson.spec.evaluation:
        # XLA would multiply by a reciprocal, and so miss the mean of equal returns.
        totals = record.phase_totals[:, : evaluation.phases(stage.episodes)]
        evaluations = totals / np.float32(evaluation.episodes)
    curve = Curve(
        returns=returns,
        actions=record.steps[:, : stage.episodes],
        evaluations=evaluations,
        diverged=np.concatenate(before) | has_diverged(record.peak, abs(returns).max(axis=1)),
    )
    if record.learned is None:
        return TrainedBatch(indices, [None] * len(indices), curve)
    learned = np.split(np.asarray(record.learned), len(indices))
    diverged = curve.diverged.reshape(len(indices), -1)
    agents = [
        SarsaAgents(batch[index].layers, lesson.engine.unpack(items[index], own), own_diverged)
        for index, own, own_diverged in zip(indices, learned, diverged, strict=True)
    ]
    return TrainedBatch(indices, agents, curve)
