"""Explores several levels at once, and replaces each that is solved or has taken too long."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from jaxcur.exploration.cell_archive import ROOT, CellArchive, Cells, binned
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

# Patience is the steps that a level gets. It grows with each unsolved level, and falls with each
# solution.
_LEAST_PATIENCE = 4000.0
_FIRST_PATIENCE = 12_000.0
MOST_PATIENCE = 500_000.0


class Aim(NamedTuple):
    """What counts as a solution: a win or, where the task reports none, a return above `bar`."""

    wins: Callable[[TaskValue, EpisodeProgress], np.ndarray]  # Which of a task's episodes win.
    bar: float
    # Each step that an episode has left is taken to cost this much. It is 0 or less.
    step_reward: float
    limits: np.ndarray  # [tasks], the time limits.

    def value(self, task: TaskValue, progress: EpisodeProgress) -> np.ndarray:
        """Returns what each episode promises: its return, plus the cost of its remaining steps."""
        left = np.where(progress.ended, 0, self.limits[task.index] - progress.time)
        return progress.total + self.step_reward * left


class Found(NamedTuple):
    """A solution that has been played from its level's reset."""

    path: Path
    replay: Replay
    is_win: bool


class _Candidate(NamedTuple):
    """A path that was found from saved states, and has yet to be played from the reset."""

    path: Path
    total: float | None  # The return that the path should reach, or None if it should win.


class Explorer:
    """Runs Go-Explore in several levels at once, each with a `CellArchive`."""

    def __init__(self, simulator: Simulator, rng: np.random.Generator) -> None:
        self.simulator = simulator
        self._rng = rng
        self._cells = Cells()
        self._archives = list[CellArchive]()
        self._patience = _FIRST_PATIENCE

    def explore(
        self,
        weights: Weights,
        new_level: Callable[[], SeededTask],
        aim: Aim,
        *,
        steps: int,
        step_limit: int,
    ) -> list[Found]:
        """Explores for a while, and returns the solutions that held when played from the reset.

        Args:
          weights: The agent's weights, for the environments that follow its policy.
          new_level: Draws a level, to replace one that is solved or has taken too long.
          aim: What counts as a solution.
          steps: About how many steps to take.
          step_limit: The simulator's count of steps never goes beyond this.
        """
        simulator = self.simulator
        candidates: list[_Candidate] = []
        stop = simulator.steps + steps
        while simulator.steps < stop:
            while len(self._archives) < simulator.levels:
                self._archives.append(CellArchive(new_level(), simulator))
            starts = [start for archive in self._archives for start in archive.pick(self._rng)]
            if simulator.steps + simulator.cost(starts) > step_limit:
                break
            scales = self._cells.scales([archive.level.seed for archive in self._archives])
            before = simulator.steps
            for part, save in simulator.explore(weights, starts, self._rng):
                self._add(part, save, scales, aim)
            for slot, archive in enumerate(self._archives):
                archive.spend((simulator.steps - before) // simulator.levels + 1)
                if archive.winner or archive.steps > self._patience:
                    candidates += self._finish_level(archive, aim)
                    self._archives[slot] = CellArchive(new_level(), simulator)
        return self._verified(candidates, aim, step_limit)

    def _add(self, steps: Steps, save: Save, scales: np.ndarray, aim: Aim) -> None:
        """Adds each level's steps to its archive, and saves the states of the improved cells."""
        envs, times = np.nonzero(steps.kept.T)
        if not times.size:
            return
        self._cells.observe(steps.variables, times, envs)
        slots, envs_in_level = np.divmod(envs, self.simulator.envs)
        bins = binned(steps.variables[times + 1, envs], scales[slots])
        progress = steps.progress.at((times, envs))
        may_win = progress.may_win
        moves = np.empty(len(times), self._archives[0].move_dtype)
        moves["action"] = steps.actions[times, envs]
        moves["key"] = steps.keys[times, envs]
        moves["hash"] = steps.hashes[times, envs]
        edges = slots.searchsorted(np.arange(len(self._archives) + 1)).tolist()
        rows = []
        cells = []
        for archive, first, last in zip(self._archives, edges, edges[1:], strict=False):
            if first == last:
                continue
            part = slice(first, last)
            task = archive.level.task
            episodes = progress.at(part)
            first_node, improved = archive.add(
                moves[part], bins[part], envs_in_level[part], episodes
            )
            rows += [first + index for index, _ in improved]
            cells += [cell for _, cell in improved]
            if aim.bar < np.inf:
                values = aim.value(task, episodes)
                best = int(values.argmax())
                archive.offer_best(values[best], episodes.total[best].item(), first_node + best)
            if (ends := np.flatnonzero(may_win[part])).size:
                for index in ends[aim.wins(task, episodes.at(ends))].tolist():
                    archive.offer_win(int(episodes.time[index]), first_node + index)
        if rows:
            for cell, state in zip(cells, save(times[rows], envs[rows]), strict=True):
                cell.state = state

    def _finish_level(self, archive: CellArchive, aim: Aim) -> list[_Candidate]:
        """Adapts the patience to how a level went, and returns its candidate if it has any."""
        value, total, node = archive.best
        is_solved = archive.winner or (value > aim.bar and node != ROOT)
        patience = self._patience * 2 ** (-1 / 64 if is_solved else 1 / self.simulator.levels)
        self._patience = min(max(patience, _LEAST_PATIENCE), MOST_PATIENCE)
        if archive.winner:
            return [_Candidate(archive.path(archive.winner[1]), total=None)]
        return [_Candidate(archive.path(node), total)] if is_solved else []

    def _verified(self, candidates: list[_Candidate], aim: Aim, step_limit: int) -> list[Found]:
        """Plays each candidate without its loops and, if that is no solution, as it was found."""
        short = [_Candidate(path.without_loops(), total) for path, total in candidates]
        found = dict(enumerate(self._played(short, aim, step_limit)))
        retried = [
            index
            for index, solution in found.items()
            if not solution and len(short[index].path.actions) < len(candidates[index].path.actions)
        ]
        second_tries = self._played([candidates[index] for index in retried], aim, step_limit)
        found.update(zip(retried, second_tries, strict=False))
        if len(found) == len(candidates) and not all(found.values()):
            self.simulator.distrust()
        return [solution for solution in found.values() if solution]

    def _played(
        self, candidates: list[_Candidate], aim: Aim, step_limit: int
    ) -> list[Found | None]:
        """Plays candidates while the steps last. A candidate that is no solution gives None."""
        costs = self.simulator.steps + np.cumsum([len(path.actions) for path, _ in candidates])
        candidates = candidates[: np.searchsorted(costs, step_limit, "right")]
        found: list[Found | None] = []
        replays = self.simulator.replay([path for path, _ in candidates])
        for (path, total), replay in zip(candidates, replays, strict=True):
            task = path.level.task
            end = EpisodeProgress._make(np.array([field]) for field in replay.progress)
            is_win = bool(end.may_win and aim.wins(task, end))
            holds = is_win or (total is not None and reaches(replay.progress.total, total))
            found.append(Found(path, replay, is_win) if holds else None)
        return found

    def depends_on_chance(self, found: Found, step_limit: int) -> bool:
        """Whether a solution goes differently with other random numbers.

        The answer is False if playing it would take the simulator's steps beyond `step_limit`.
        """
        if self.simulator.steps + len(found.path.actions) > step_limit:
            return False
        (replay,) = self.simulator.replay([found.path], anew=True)
        return not np.array_equal(replay.inputs, found.replay.inputs)

    def to_arrays(self) -> dict[str, np.ndarray]:
        """Returns the explorer's state, for a checkpoint."""
        arrays = {"patience": np.array(self._patience), **prefixed("cells/", state_of(self._cells))}
        for slot, archive in enumerate(self._archives):
            arrays |= prefixed(f"level{slot}/", archive.to_arrays())
        return arrays

    def from_arrays(self, arrays: Arrays, like: TaskValue) -> None:
        """Restores the result of `to_arrays`. `like` is any task of the run."""
        self._patience = float(arrays["patience"])
        set_state(self._cells, within("cells/", arrays))
        levels = (within(f"level{slot}/", arrays) for slot in range(self.simulator.levels))
        self._archives = [
            CellArchive.from_arrays(level, like, self.simulator) for level in levels if level
        ]
