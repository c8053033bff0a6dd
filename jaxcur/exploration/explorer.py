"""Explores several levels at once, and replaces each that is solved or has taken too long."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from jaxcur.exploration.cell_archive import ROOT, CellArchive
from jaxcur.exploration.cells import Cells, binned, cell_keys
from jaxcur.exploration.simulator import (
    EpisodeProgress,
    Path,
    Replay,
    Save,
    SeededTask,
    Simulator,
    Steps,
)
from jaxcur.learners.ppo.algorithm import Weights
from jaxcur.storage.archive import Arrays, prefixed, within
from jaxcur.storage.teacher import set_state, state_of
from jaxcur.tasks.buffer import TaskValue
from jaxcur.tasks.target import reaches

# The steps that a level gets. They grow with each that gives nothing, and fall with each solution.
_LEAST_PATIENCE, _FIRST_PATIENCE, MOST_PATIENCE = 4000.0, 12_000.0, 500_000.0


class Aim(NamedTuple):
    """What counts as a solution: a win or, where the task reports none, a return above `bar`."""

    wins: Callable[[TaskValue, EpisodeProgress], np.ndarray]  # Of one task's episodes.
    bar: float
    # Each step that an episode has left is taken to cost this much. It is 0 or less.
    step_reward: float
    limits: np.ndarray  # [tasks]

    def value(self, task: TaskValue, progress: EpisodeProgress) -> np.ndarray:
        left = np.where(progress.ended, 0, self.limits[task.index] - progress.time)
        return progress.total + self.step_reward * left


class Found(NamedTuple):
    """A solution that has been played from its level's reset."""

    path: Path
    replay: Replay
    is_win: bool


class Explorer:
    def __init__(self, simulator: Simulator, rng: np.random.Generator) -> None:
        self.simulator, self._rng, self._cells = simulator, rng, Cells()
        self._archives, self._patience = list[CellArchive](), _FIRST_PATIENCE

    def explore(
        self, weights: Weights, new_level: Callable[[], SeededTask], aim: Aim, steps: int, most: int
    ) -> list[Found]:
        """Takes about so many `steps`, and never more than `most`."""
        simulator, paths = self.simulator, list[tuple[Path, float | None]]()
        stop, self._end = simulator.steps + steps, simulator.steps + most
        while simulator.steps < stop:
            while len(self._archives) < simulator.levels:
                self._archives.append(CellArchive(new_level(), simulator))
            starts = [start for archive in self._archives for start in archive.pick(self._rng)]
            if simulator.steps + simulator.cost(starts) > self._end:
                break
            scales = self._cells.scales([archive.level.seed for archive in self._archives])
            before = simulator.steps
            for part, save in simulator.explore(weights, starts, self._rng):
                self._add(part, save, scales, aim)
            for slot, archive in enumerate(self._archives):
                archive.steps += (simulator.steps - before) // simulator.levels + 1
                if archive.winner or archive.steps > self._patience:
                    paths += self._outcome(archive, aim)
                    self._archives[slot] = CellArchive(new_level(), simulator)
        return self._verified(paths, aim)

    def _add(self, steps: Steps, save: Save, scales: np.ndarray, aim: Aim) -> None:
        envs, times = np.nonzero(steps.kept.T)
        if not times.size:
            return
        self._cells.observe(steps.variables, times, envs)
        slots, own_envs = np.divmod(envs, self.simulator.envs)
        bins = binned(steps.variables[times + 1, envs], scales[slots])
        progress = EpisodeProgress._make(field[times, envs] for field in steps.progress)
        moves = np.empty(len(times), self._archives[0].move)
        moves["action"], moves["key"], moves["hash"] = (x[times, envs] for x in steps[2:5])
        columns = (
            own_envs,
            cell_keys(bins),
            progress.time.astype(int),
            progress.total,
            progress.ended,
        )
        lists, may_win = [x.tolist() for x in columns], progress.ended | (progress.success > 0)
        edges = slots.searchsorted(np.arange(len(self._archives) + 1)).tolist()
        rows, cells = [], []
        for archive, first, last in zip(self._archives, edges, edges[1:], strict=False):
            own, task = slice(first, last), archive.level.task
            node, improved = archive.add(moves[own], bins[own], *(x[own] for x in lists))
            rows += [first + index for index, _ in improved]
            cells += [cell for _, cell in improved]
            if last > first and aim.bar < np.inf:
                values = aim.value(task, EpisodeProgress._make(x[own] for x in progress))
                at = int(values.argmax())
                archive.best = max(archive.best, (values[at], lists[3][first + at], node + at))
            if (ends := np.flatnonzero(may_win[own])).size:
                wins = ends[aim.wins(task, EpisodeProgress._make(x[own][ends] for x in progress))]
                found = [(lists[2][first + index], node + index) for index in wins.tolist()]
                archive.winner = min([*found, *filter(None, [archive.winner])], default=None)
        for cell, state in zip(cells, save(times[rows], envs[rows]) if rows else (), strict=True):
            cell.state = state

    def _outcome(self, archive: CellArchive, aim: Aim) -> list[tuple[Path, float | None]]:
        """Returns any path that may be a solution, with the return that it has unless it wins."""
        value, total, node = archive.best
        is_solved = archive.winner or (value > aim.bar and node != ROOT)
        patience = self._patience * 2 ** (-1 / 64 if is_solved else 1 / self.simulator.levels)
        self._patience = min(max(patience, _LEAST_PATIENCE), MOST_PATIENCE)
        if archive.winner:
            return [(archive.path(archive.winner[1]), None)]
        return [(archive.path(node), total)] if is_solved else []

    def _verified(self, paths: list[tuple[Path, float | None]], aim: Aim) -> list[Found]:
        """Plays each without its loops and, if that is no solution, as it was found."""
        short = [(path.without_loops(), total) for path, total in paths]
        found = dict(enumerate(self._played(short, aim)))
        failed = [i for i in found if not found[i]]
        longer = [i for i in failed if len(short[i][0].actions) < len(paths[i][0].actions)]
        found.update(zip(longer, self._played([paths[i] for i in longer], aim), strict=False))
        if len(found) == len(paths) and not all(found.values()):
            self.simulator.distrust()
        return [each for each in found.values() if each]

    def _played(self, paths: list[tuple[Path, float | None]], aim: Aim) -> list[Found | None]:
        """Leaves out the last ones if the budget ends."""
        costs = self.simulator.steps + np.cumsum([len(path.actions) for path, _ in paths])
        paths = paths[: np.searchsorted(costs, self._end, "right")]
        found: list[Found | None] = []
        replays = self.simulator.replay([path for path, _ in paths])
        for (path, total), replay in zip(paths, replays, strict=True):
            task = path.level.task
            end = EpisodeProgress._make(np.array([x]) for x in replay.progress)
            is_win = bool((end.ended | (end.success > 0)) and aim.wins(task, end))
            holds = is_win or (total is not None and reaches(replay.progress.total, total))
            found.append(Found(path, replay, is_win) if holds else None)
        return found

    def depends_on_chance(self, found: Found) -> bool:
        """Plays it again with other chance, if the budget of the last `explore` has room."""
        if self.simulator.steps + len(found.path.actions) > self._end:
            return False
        (replay,) = self.simulator.replay([found.path], anew=True)
        return not np.array_equal(replay.inputs, found.replay.inputs)

    def to_arrays(self) -> dict[str, np.ndarray]:
        arrays = {"patience": np.array(self._patience), **prefixed("cells/", state_of(self._cells))}
        for slot, archive in enumerate(self._archives):
            arrays |= prefixed(f"level{slot}/", archive.to_arrays())
        return arrays

    def from_arrays(self, arrays: Arrays, like: TaskValue) -> None:
        self._patience = float(arrays["patience"])
        set_state(self._cells, within("cells/", arrays))
        levels = (within(f"level{slot}/", arrays) for slot in range(self.simulator.levels))
        self._archives = [CellArchive.from_arrays(x, like, self.simulator) for x in levels if x]
