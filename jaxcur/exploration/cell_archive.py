"""The archive of Go-Explore (Ecoffet and others, 2021), for one level."""

import array
import dataclasses
import functools
import math
from collections.abc import Sequence
from typing import Any

import jax
import numpy as np

from jaxcur.exploration.cells import value_hashes
from jaxcur.exploration.simulator import Path, SeededTask, Simulator, Start, State
from jaxcur.storage.archive import Arrays
from jaxcur.tasks.buffer import TaskValue

MOST_CELLS, MOST_BYTES = 16_384, 32 * 2**20
_RIVALS, _VISITS_OF_A_PICK, _VALUES = 16, 2, 2**15
ROOT = -1  # The node of the first state.


@dataclasses.dataclass(slots=True)
class Cell:
    """The best way to it so far: the one with the highest return, and then the shortest."""

    key: float
    node: int
    time: int
    total: float
    visits: float = 0
    state: State = None


class CellArchive:
    """Each step that has been kept is a node of a tree.

    Attributes:
      steps: What has been spent on the level.
      best: The highest return that a node promises, its return so far, and that node.
      winner: The time and the node of the earliest win, if there is one.
    """

    def __init__(self, level: SeededTask, simulator: Simulator) -> None:
        self.level, self._simulator, self.steps = level, simulator, 0
        self.best: tuple[float, float, int] = -math.inf, 0, ROOT
        self.winner: tuple[int, int] | None = None
        self.move = np.dtype([("action", simulator.action), ("key", "u4", 2), ("hash", "u4")])
        self._parents, self._moves = array.array("i"), bytearray()
        self._value_counts = np.zeros(_VALUES, np.int32)  # Of the cells, by a value's hash.
        self._keep([Cell(math.inf, ROOT, 0, 0, state=simulator.first_state(level))])

    def _keep(self, cells: list[Cell]) -> None:
        self.cells, self._by_key = cells, {cell.key: cell for cell in cells}

    def pick(self, rng: np.random.Generator) -> list[Start]:
        """Goes back to a cell for each environment: a seldom visited one, and rather a recent."""
        self._make_room()
        draws = np.sqrt(rng.random((self._simulator.envs, _RIVALS)))
        picks = []
        for env, rivals in enumerate((len(self.cells) * draws).astype(int).tolist()):
            cells = [self.cells[index] for index in rivals]
            if env % 4 >= 2:  # These build on any reward that has been gained.
                most = max(cell.total for cell in cells)
                cells = [cell for cell in cells if most <= 0 or cell.total == most]
            picks.append(cell := min(cells, key=lambda cell: cell.visits))
            cell.visits += _VISITS_OF_A_PICK
        self._tips = [cell.node for cell in picks]
        return [
            Start(self.level, cell.state, cell.time, functools.partial(self.path, cell.node))
            for cell in picks
        ]

    def _make_room(self) -> None:
        """Forgets the more visited half of the cells, if there are too many."""
        size = max(1, len(self.cells[-1].state or b""))
        while len(self.cells) > max(2, min(MOST_CELLS, MOST_BYTES // size)):
            order = np.argsort([cell.visits for cell in self.cells[:0:-1]], kind="stable")
            kept = sorted(len(self.cells) - 1 - order[: len(order) // 2])
            self._keep([self.cells[index] for index in (0, *kept)])

    def add(
        self, moves: np.ndarray, bins: np.ndarray, *columns: Sequence[Any]
    ) -> tuple[int, list[tuple[int, Cell]]]:
        """Takes each env's steps in order, with the env, cell's key, time, return and end of each.

        Returns the first one's node, and the cells that need the state after one of them.
        """
        parents, tips, by_key, first = self._parents, self._tips, self._by_key, len(self._parents)
        self._moves += moves.tobytes()
        improved, new = {}, {}
        for node, (env, key, time, total, ended) in enumerate(zip(*columns, strict=True), first):
            parents.append(tips[env])
            tips[env] = node
            if ended:
                continue
            if (cell := by_key.get(key)) is None:
                by_key[key] = improved[key] = new[node - first] = Cell(key, node, time, total)
                continue
            cell.visits += 1
            if total > cell.total or (total == cell.total and time < cell.time):
                cell.node, cell.time, cell.total, improved[key] = node, time, total, cell
        if new:
            self._append(list(new.values()), bins[list(new)])
        return first, [(cell.node - first, cell) for cell in improved.values()]

    def _append(self, cells: list[Cell], bins: np.ndarray) -> None:
        """A cell that only combines common values counts as visited, as in width-based search."""
        values = value_hashes(bins) % _VALUES
        rarest = self._value_counts[values].min(axis=1)
        np.add.at(self._value_counts, values.ravel(), np.int32(1))
        for cell, visits in zip(cells, (2 * np.log2(1 + rarest)).tolist(), strict=True):
            cell.visits += visits
        self.cells += cells

    def path(self, node: int) -> Path:
        nodes = []
        while node != ROOT:
            nodes.append(node)
            node = self._parents[node]
        moves = np.frombuffer(self._moves, self.move)[nodes[::-1]]
        return Path(self.level, moves["action"], moves["key"], moves["hash"])

    def to_arrays(self) -> dict[str, np.ndarray]:
        cells = [(c.key, c.node, c.time, c.total, c.visits) for c in self.cells]
        return {
            "counts": np.array([self.level.seed, self.steps, *self.best]),
            "cells": np.array(cells),
            "states": self._simulator.to_array([cell.state for cell in self.cells]),
            "value_counts": self._value_counts.copy(),
            "parents": np.array(self._parents, np.int32),
            "moves": np.frombuffer(bytes(self._moves), np.uint8),
            **{f"task.{i}": np.asarray(x) for i, x in enumerate(jax.tree.leaves(self.level.task))},
        }

    @classmethod
    def from_arrays(cls, arrays: Arrays, like: TaskValue, simulator: Simulator) -> "CellArchive":
        seed, steps, value, total, node = arrays["counts"].tolist()
        structure: Any = jax.tree.structure(like)
        task = structure.unflatten(arrays[f"task.{i}"][()] for i in range(structure.num_leaves))
        archive = cls(SeededTask(task, int(seed)), simulator)
        archive.steps, archive.best = int(steps), (value, total, int(node))
        archive._parents.extend(arrays["parents"].tolist())
        archive._value_counts = arrays["value_counts"].copy()
        archive._moves += arrays["moves"].tobytes()
        rows = zip(arrays["cells"].tolist(), arrays["states"], strict=True)
        archive._keep(
            [
                Cell(key, int(node), int(time), total, visits, state.tobytes() or None)
                for (key, node, time, total, visits), state in rows
            ]
        )
        return archive
