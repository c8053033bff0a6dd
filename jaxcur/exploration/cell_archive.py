"""The archive of Go-Explore (Ecoffet and others, 2021), and how states are sorted into cells."""

import array
import dataclasses
import functools
import math
from typing import Any

import jax
import numpy as np

from jaxcur.exploration.simulator import EpisodeProgress, Path, SeededTask, Simulator, Start, State
from jaxcur.storage.archive import Arrays
from jaxcur.storage.teacher import saved_as
from jaxcur.tasks.buffer import TaskValue
from jaxcur.xla.hashing import mix

_STEPS_IN_A_BIN = 4  # So noise, and all else that changes fast, has few bins.
# Each level draws how many continuous variables it uses, and how many bins each has at most.
_CONTINUOUS_VARIABLES = (4, 6)
_BINS = (16, 32)
_SAMPLES = 64  # About this many steps of each batch go into the statistics.
_ABSENT = 2**30  # The bin of a variable that is NaN.
_MOST_VALUES = 64  # A variable on a lattice of up to this many values counts as discrete.


class Cells:
    """Learns how to sort observations into cells, from how their variables change.

    Each value of a discrete variable is a bin. Of the continuous variables, a level uses a few of
    the slowest. No declared bound is used, so none can be infinite or wrong.

    Attributes:
      low: [variables], the lowest value seen.
      high: [variables], the highest value seen.
      is_whole: [variables], whether every value was a whole number.
      sums: [variables], the sum of the changes in one step.
      squares: [variables], the sum of the squares of those changes.
      least: [variables], the size of the smallest change other than 0.
      count: How many steps have been observed.
    """

    file_names = saved_as("low high sums squares count least is_whole")

    def __init__(self) -> None:
        self.low = np.array([np.inf])
        self.high = np.array([-np.inf])
        self.is_whole = np.array([True])
        self.sums = np.zeros(1)
        self.squares = np.zeros(1)
        self.count = 0
        self.least = np.array([np.inf])

    def observe(self, variables: np.ndarray, times: np.ndarray, envs: np.ndarray) -> None:
        """Updates the statistics from a sample of the steps.

        Args:
          variables: [steps + 1, envs, variables], the states before and after each step.
          times: [kept steps], the row of each step that counts.
          envs: [kept steps], the environment of each of those steps.
        """
        stride = 1 + len(times) // _SAMPLES
        times = times[::stride]
        envs = envs[::stride]
        before, after = np.nan_to_num([variables[times, envs], variables[times + 1, envs]])
        self.low = np.minimum(self.low, after.min(axis=0))
        self.high = np.maximum(self.high, after.max(axis=0))
        self.is_whole = self.is_whole & (after == np.rint(after)).all(axis=0)
        changes = after - before
        self.sums = self.sums + changes.sum(0)
        self.squares = self.squares + (changes**2).sum(0)
        self.least = np.minimum(self.least, np.where(changes, abs(changes), np.inf).min(axis=0))
        self.count += len(times)

    def scales(self, seeds: list[int]) -> np.ndarray:
        """Returns [levels, variables]: 1 over a bin's width, or 0 for an unused variable.

        Each level's choice of continuous variables is drawn from its seed in `seeds`.
        """
        typical_change = np.sqrt(self.squares / max(self.count, 1))
        # A clock would make every state new.
        is_useful = (typical_change > 0) & (abs(self.sums) < 0.98 * typical_change * self.count)
        span = self.high - self.low
        is_discrete = self.is_whole | (span <= _MOST_VALUES * self.least)
        exact_scale = np.where(
            self.is_whole, 1, 2 ** np.ceil(-np.log2(np.minimum(self.least, 1e9) / 2))
        )
        scales = np.tile(is_useful * is_discrete * exact_scale, (len(seeds), 1)).astype(np.float32)
        (slow,) = np.nonzero(
            is_useful & ~is_discrete & (span > 2 * _STEPS_IN_A_BIN * typical_change)
        )
        if not slow.size and not scales.any():
            slow = np.flatnonzero(is_useful)
        if not slow.size:
            return scales
        for row, seed in enumerate(seeds):
            rng = np.random.default_rng(seed)
            bins = rng.choice(_BINS)
            variable_count = rng.choice(_CONTINUOUS_VARIABLES)
            merit = 2 * np.log(span[slow] / typical_change[slow]) + rng.gumbel(size=len(span))[slow]
            used = slow[np.argsort(-merit)[:variable_count]]
            widths = np.maximum(span[used] / bins, _STEPS_IN_A_BIN * typical_change[used])
            widths = np.minimum(widths, span[used] / 2)
            scales[row, used] = 2 ** -np.rint(np.log2(widths))  # Powers of 2 seldom change.
        return scales


def binned(variables: np.ndarray, scales: np.ndarray) -> np.ndarray:
    """Returns [states, variables], the bin of each variable. NaN has a bin of its own."""
    return np.floor(np.fmin(variables * scales, _ABSENT)).clip(-_ABSENT).astype("i4").view("u4")


@functools.cache
def _factors(count: int) -> np.ndarray:
    """Returns a fixed, odd, pseudo-random number for each of `count` variables."""
    return mix(np.arange(1, count + 1, dtype=np.uint32)) | 1


def value_hashes(bins: np.ndarray) -> np.ndarray:
    """Returns [states, variables], a hash of each variable together with its bin."""
    return mix(bins + _factors(bins.shape[1]))


def cell_keys(bins: np.ndarray) -> np.ndarray:
    """Returns [states], a hash of all the bins of a state, which names its cell."""
    return np.einsum("sv,v->s", bins, _factors(bins.shape[1]))


MOST_CELLS = 16_384
MOST_BYTES = 32 * 2**20  # For the saved states of one archive.
_RIVALS = 16  # A pick is the least visited of this many drawn cells.
_VISITS_OF_A_PICK = 2
_VALUES = 2**15  # The size of the table that counts how common each variable's bin is.
ROOT = -1  # The node of the first state.


@dataclasses.dataclass(slots=True)
class Cell:
    """A cell, with the best way to it so far: the highest return, and then the fewest steps.

    Attributes:
      key: The cell's name, from `cell_keys`.
      node: The last step of the best way.
      time: The length of that way.
      total: The return along that way.
      visits: How well explored the cell is. A cell with few visits is picked sooner.
      state: The saved state at the end of the way.
    """

    key: float
    node: int
    time: int
    total: float
    visits: float = 0
    state: State = None


class CellArchive:
    """The cells that have been reached in one level, and a tree of the steps that led there.

    Attributes:
      steps: The steps of exploration that have been spent on the level.
      best: The highest return that a node promises, its return so far, and that node.
      winner: The time and the node of the earliest win, if there has been a win.
      move_dtype: The record that is kept for each step: its action, random key and state's hash.
    """

    def __init__(self, level: SeededTask, simulator: Simulator) -> None:
        self.level = level
        self._simulator = simulator
        self.steps = 0
        self.best: tuple[float, float, int] = -math.inf, 0, ROOT
        self.winner: tuple[int, int] | None = None
        self.move_dtype = np.dtype([("action", simulator.action), ("key", "u4", 2), ("hash", "u4")])
        self._latest_nodes: list[int] = []  # Where each environment is, since the last pick.
        self._parents = array.array("i")
        self._moves = bytearray()
        self._value_counts = np.zeros(_VALUES, np.int32)  # How many cells have each value.
        self._set_cells([Cell(math.inf, ROOT, 0, 0, state=simulator.first_state(level))])

    def _set_cells(self, cells: list[Cell]) -> None:
        self.cells = cells
        self._by_key = {cell.key: cell for cell in cells}

    def pick(self, rng: np.random.Generator) -> list[Start]:
        """Picks a start for each environment, preferring seldom visited and recent cells."""
        self._make_room()
        draws = np.sqrt(rng.random((self._simulator.envs, _RIVALS)))
        picks = []
        for env, rivals in enumerate((len(self.cells) * draws).astype(int).tolist()):
            cells = [self.cells[index] for index in rivals]
            if env % 4 >= 2:  # Half of the environments build on any reward that has been gained.
                best_total = max(cell.total for cell in cells)
                cells = [cell for cell in cells if best_total <= 0 or cell.total == best_total]
            cell = min(cells, key=lambda cell: cell.visits)
            picks.append(cell)
            cell.visits += _VISITS_OF_A_PICK
        self._latest_nodes = [cell.node for cell in picks]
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
            self._set_cells([self.cells[index] for index in (0, *kept)])

    def add(
        self, moves: np.ndarray, bins: np.ndarray, envs: np.ndarray, progress: EpisodeProgress
    ) -> tuple[int, list[tuple[int, Cell]]]:
        """Adds the steps that followed the last `pick`. Each environment's steps are in order.

        Args:
          moves: [steps], records of `move_dtype`.
          bins: [steps, variables], the binned state after each step.
          envs: [steps], which of the level's environments took each step.
          progress: Fields [steps], the episode after each step.

        Returns:
          The node of the first step, which the other steps' nodes follow in order. Also each new or
            improved cell, with the index of the step whose state the cell needs to have saved.
        """
        parents = self._parents
        latest_nodes = self._latest_nodes
        by_key = self._by_key
        first_node = len(self._parents)
        self._moves += moves.tobytes()
        improved = {}
        new = {}
        columns = envs, cell_keys(bins), progress.time.astype(int), progress.total, progress.ended
        rows = zip(*(column.tolist() for column in columns), strict=True)
        for node, (env, key, time, total, ended) in enumerate(rows, first_node):
            parents.append(latest_nodes[env])
            latest_nodes[env] = node
            if ended:
                continue
            if (cell := by_key.get(key)) is None:
                by_key[key] = improved[key] = new[node - first_node] = Cell(key, node, time, total)
                continue
            cell.visits += 1
            if total > cell.total or (total == cell.total and time < cell.time):
                cell.node = node
                cell.time = time
                cell.total = total
                improved[key] = cell
        if new:
            self._append(list(new.values()), bins[list(new)])
        return first_node, [(cell.node - first_node, cell) for cell in improved.values()]

    def offer_best(self, value: float, total: float, node: int) -> None:
        """Keeps the node as `best` if it promises a higher return than the best so far."""
        self.best = max(self.best, (value, total, node))

    def offer_win(self, time: int, node: int) -> None:
        """Keeps the node as `winner` if it is the earliest win so far."""
        if self.winner is None or (time, node) < self.winner:
            self.winner = time, node

    def spend(self, steps: int) -> None:
        """Counts steps of exploration against this level."""
        self.steps += steps

    def _append(self, cells: list[Cell], bins: np.ndarray) -> None:
        """Adds new cells. As in width-based search, a mix of common values counts as visited."""
        values = value_hashes(bins) % _VALUES
        rarest = self._value_counts[values].min(axis=1)
        np.add.at(self._value_counts, values.ravel(), np.int32(1))
        for cell, visits in zip(cells, (2 * np.log2(1 + rarest)).tolist(), strict=True):
            cell.visits += visits
        self.cells += cells

    def path(self, node: int) -> Path:
        """Returns the steps from the level's first state to the node."""
        nodes = []
        while node != ROOT:
            nodes.append(node)
            node = self._parents[node]
        moves = np.frombuffer(self._moves, self.move_dtype)[nodes[::-1]]
        return Path(self.level, moves["action"], moves["key"], moves["hash"])

    def to_arrays(self) -> dict[str, np.ndarray]:
        """Returns the archive's state, for a checkpoint."""
        cells = [(cell.key, cell.node, cell.time, cell.total, cell.visits) for cell in self.cells]
        return {
            "counts": np.array([self.level.seed, self.steps, *self.best]),
            "cells": np.array(cells),
            "states": self._simulator.to_array([cell.state for cell in self.cells]),
            "value_counts": self._value_counts.copy(),
            "parents": np.array(self._parents, np.int32),
            "moves": np.frombuffer(bytes(self._moves), np.uint8),
            **{
                f"task.{i}": np.asarray(leaf)
                for i, leaf in enumerate(jax.tree.leaves(self.level.task))
            },
        }

    @classmethod
    def from_arrays(cls, arrays: Arrays, like: TaskValue, simulator: Simulator) -> "CellArchive":
        """Rebuilds an archive from `to_arrays`. `like` is any task of the same structure."""
        seed, steps, value, total, node = arrays["counts"].tolist()
        structure: Any = jax.tree.structure(like)
        task = structure.unflatten(arrays[f"task.{i}"][()] for i in range(structure.num_leaves))
        archive = cls(SeededTask(task, int(seed)), simulator)
        archive.steps = int(steps)
        archive.best = (value, total, int(node))
        archive._parents.extend(arrays["parents"].tolist())
        archive._value_counts = arrays["value_counts"].copy()
        archive._moves += arrays["moves"].tobytes()
        rows = zip(arrays["cells"].tolist(), arrays["states"], strict=True)
        archive._set_cells(
            [
                Cell(key, int(node), int(time), total, visits, state.tobytes() or None)
                for (key, node, time, total, visits), state in rows
            ]
        )
        return archive
