"""Stacks a stage's tasks for the loop in `resumable.py`."""

from collections.abc import Mapping, Sequence

import jax
import numpy as np

from jaxcur.envs.stacking import Stack, compiled_forms, groups_by_shape, in_one_shape
from jaxcur.envs.task import Task
from jaxcur.errors import InputError
from jaxcur.learners.sarsa.direct import Listed
from jaxcur.learners.sarsa.engine import WeightSpaceEngine, feature_rows
from jaxcur.learners.sarsa.resumable import Worlds
from jaxcur.learners.sarsa.tabulated import LargeTabulatedEngine
from jaxcur.learners.sarsa.tiles import TileLayer
from jaxcur.learners.sarsa.transfer import Layers
from jaxcur.xla.arrays import Tree, bucket, pad_rows


def stack_worlds(
    engines: Sequence[WeightSpaceEngine],
    tiles: Mapping[str, TileLayer],
    layers: Layers,
    readable: Sequence[Layers],
    *,
    evaluation: bool,
) -> Worlds:
    """Takes an engine for each task, the agent's layers, and those that each task reads."""
    sizes, tasks = [tiles[name].slots for name in layers], [engine.task for engine in engines]
    offsets = dict(zip(layers, np.cumsum([0, *sizes[:-1]], dtype=np.uint32), strict=True))
    rows, slots, counts = feature_rows(max(map(len, readable))), [], []
    for engine, task, names in zip(engines, tasks, readable, strict=True):
        # With no layer to read, the task's own stands in for the shapes.
        own = [tiles[name] for name in names or [task.name]]
        firsts = np.array([offsets[name] for name in names] or [0], np.uint32)
        slots.append(engine.feature_data(own, firsts, rows))
        counts.append(
            (np.uint32(len(names)), engine.step_size(len(own)), np.uint32(task.max_steps))
        )
    tabulated = isinstance(engines[0], LargeTabulatedEngine)
    if tabulated or all(isinstance(each, Listed) for each in slots):
        slots = of_equal_length(slots)
    if tabulated:
        tables = [(*engine.world_data(), _successes(engine.task)) for engine in engines]
        dynamics = _stacked(of_equal_length(tables))
    else:
        dynamics = _stacked_domains(tasks, slots, evaluation=evaluation)
    return Worlds(dynamics, _stacked(slots), *_stacked(counts))


def _stacked_domains(tasks: Sequence[Task], slots: Sequence[Tree], *, evaluation: bool) -> Stack:
    forms = compiled_forms(tasks, evaluation=evaluation)
    # Under `vmap` every branch of a switch runs, and a Python environment must step only once.
    in_python = any(task.spec.python_callback for task in tasks)
    aligned = forms if in_python else in_one_shape(forms)
    if aligned is None or len(groups_by_shape(list(zip(aligned, slots, strict=True)))) > 1:
        raise InputError(
            "Sarsa(λ) mixes tasks that are all tabulated, or whose states have one shape and that "
            "have as many variables"
        )
    return Stack.of(aligned)


def _successes(task: Task) -> np.ndarray:
    assert task.transitions
    return pad_rows(task.transitions.success, bucket(len(task.transitions), 16))


def of_equal_length(trees: list[Tree]) -> list[Tree]:
    """Repeats each array's rows, up to the greatest number of states."""
    states = max(64, *(len(jax.tree.leaves(tree)[-1]) for tree in trees))
    return jax.tree.map(lambda array: np.resize(array, (states, *array.shape[1:])), trees)


def _stacked(trees: Sequence[Tree]) -> Tree:
    return jax.tree.map(lambda *leaves: np.stack(leaves), *trees)
