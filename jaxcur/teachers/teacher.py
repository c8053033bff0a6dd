"""The teacher that `jaxcur train` uses, for any training loop."""

import contextlib
import copy
import json
import math
import os
import threading
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

import numpy as np
import numpy.typing as npt

from jaxcur import limits
from jaxcur.errors import InputError, located
from jaxcur.files import output_folder
from jaxcur.storage.archive import prefixed, within
from jaxcur.storage.teacher import read_teacher, set_state, state_of, write_teacher
from jaxcur.tasks.axes import axes_from_json
from jaxcur.tasks.family import Family
from jaxcur.teachers.history import History
from jaxcur.teachers.kinds import MakeMethod, make_method, method_name
from jaxcur.teachers.names import DEFAULT_METHOD, METHODS
from jaxcur.teachers.proposals import drawn_places, probabilities
from jaxcur.teachers.results import places_of, results_of
from jaxcur.teachers.scores import DefaultScores, Episode
from jaxcur.teachers.sharing import Home, in_original, is_copied_as_a_part
from jaxcur.teachers.status import Status, status_of

# Results and proposals are handled in batches, since NumPy is slow on single numbers.
_FEWEST_RESULTS, _MOST_RESULTS, _TASKS_FOR_A_RESULT = 16, 4096, 256
_CHANGING = ("_method", "_history", "_rng", "_results", "_scales")
_MANY_RESULTS = 256  # So many at once are a batch by themselves.


class Teacher:
    """Proposes tasks of a family, and learns from their scores which to propose.

    Threads and worker processes may share one: all their calls reach the original.

    Args:
      family: A `Family`, or the dictionary of its axes.
      method: A name, "package.module:Name", or a subclass of `TeachingMethod`.
      seed: For its own random choices.
    """

    def __init__(
        self,
        family: Family | Mapping[str, Any],
        method: str | MakeMethod = DEFAULT_METHOD,
        *,
        seed: int | None = 0,
    ) -> None:
        self.family = family if isinstance(family, Family) else Family(family)
        self.name, self._method = method_name(method), make_method(method, self.family)
        self._is_built_in = isinstance(method, str) and self.name in METHODS
        try:
            # The user's loop may well have the same seed, and must not draw the same numbers.
            self._rng = np.random.default_rng(np.random.SeedSequence(seed, spawn_key=[1]))
        except (TypeError, ValueError):
            raise InputError(f"seed: should be a whole number, 0 or more, not {seed!r}") from None
        self._history, self._lock = History(self.family), threading.RLock()
        # Not yet given to the method: a place, a score, steps, and a value error or a group's rate.
        self._results: list[list[float]] = []
        # Drawn, and not yet handed out: each task, with its place.
        self._proposals: list[tuple[dict[str, Any], np.ndarray]] = []
        self._items = np.flatnonzero(self.family.is_item).tolist()
        self._scales: DefaultScores | None = None  # For `update_episode`.
        self.home = Home(self)
        # A method's work on each batch grows with the family, so a large one has larger batches.
        is_listed = self._method.lists_tasks and self.family.size <= limits.LISTED_FAMILY
        listed = is_listed * self.family.size
        self._batch = min(max(_FEWEST_RESULTS, listed // _TASKS_FOR_A_RESULT), _MOST_RESULTS)

    @property
    def episodes(self) -> int:
        """How many it has been told of."""
        return self._episode_count()

    @in_original
    def _episode_count(self) -> int:
        return self._history.episodes + len(self._results)

    def __repr__(self) -> str:
        return f"<Teacher {self.name!r}: {self.family.summary}, {self.episodes:,} episodes so far>"

    def __getstate__(self) -> dict[str, Any]:
        with self._lock if self.home.is_here else contextlib.nullcontext():
            changing = {name: vars(self)[name] for name in _CHANGING}
            copied = copy.deepcopy(changing, {id(self.family): self.family})
            return vars(self) | copied | {"_proposals": list(self._proposals), "_lock": None}

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state, _lock=threading.RLock(), home=state["home"].of_copy(self))

    def __deepcopy__(self, memo: dict[int, Any]) -> "Teacher":
        return self if is_copied_as_a_part(memo) else copy.copy(self)

    def _refuse_as_stray_copy(self) -> None:
        if self.home.refusal:
            raise InputError(self.home.refusal)

    @in_original
    def propose(self, count: int = 1) -> list[dict[str, Any]]:
        """Returns `count` tasks, each a dictionary with a value for every axis that it has."""
        _check_count(count)
        with self._lock:
            self._learn_if_due()
            if self._items and count > len(self._proposals):
                self._proposals.clear()  # New ones might repeat their items.
            tasks = [task for task, _ in self._proposals[:count]]
            if not (lacking := count - len(tasks)):
                del self._proposals[:count]
                return tasks
            ahead = min([self._batch, *(self.family.shape[axis] for axis in self._items)])
            places = self._drawn(max(lacking, ahead), self._rng)
            drawn = self.family.tasks(places)
            self._proposals = list(zip(drawn[lacking:], places[lacking:], strict=True))
        return tasks + drawn[:lacking]

    def propose_arrays(self, count: int) -> dict[str, np.ndarray]:
        """Like `propose`, with an array for each axis, and far faster for many tasks."""
        return self.family.arrays(self.propose_places(count))

    @in_original
    def propose_places(self, count: int) -> np.ndarray:
        _check_count(count)
        with self._lock:
            self._learn_if_due()
            return self._drawn(count, self._rng) if count else np.empty((0, len(self.family.axes)))

    def _learn_if_due(self) -> None:
        if len(self._results) >= self._batch:
            self._learn()

    @in_original
    def task_for_seed(self, seed: int) -> dict[str, Any]:
        """Like `propose`, but a seed gives the same task until the teacher learns more."""
        with self._lock:
            self._learn_if_due()
            rng = np.random.default_rng([seed, 1, self._history.episodes])
            return self.family.tasks(self._drawn(1, rng))[0]

    def _drawn(self, count: int, rng: np.random.Generator) -> np.ndarray:
        self._refuse_as_stray_copy()
        return drawn_places(self._method, count, rng)

    def update(
        self,
        tasks: Iterable[Mapping[str, Any]] | Mapping[str, Any],
        scores: npt.ArrayLike | Iterable[Any] | None,
        *,
        steps: npt.ArrayLike | Iterable[Any] | None = None,
        value_errors: npt.ArrayLike | Iterable[Any] | None = None,
    ) -> None:
        """Takes episodes' tasks and their scores from 0 to 1, at any time and in any order.

        If any is refused, none is taken.

        Args:
          tasks: One task, a list, or a dictionary of arrays.
          scores: One for each task, or a group of rollouts' scores for each. Groups may differ in
            size. An episode whose score is None, NaN or masked is left out.
          steps: The episodes' lengths, with which time is counted in steps and not in episodes.
          value_errors: Each episode's mean absolute advantage, which "plr" needs.
        """
        places = places_of(self.family, tasks)
        if value_errors is None:
            self._refuse_without_value_errors()
        places, results = results_of(self._method, places, scores, steps, value_errors)
        if len(places) >= max(self._batch, _MANY_RESULTS):
            self._add_batch(places, *results)
        else:
            self._add_results(np.concatenate([places, results.T], axis=1).tolist())

    @in_original
    def _add_results(self, rows: list[list[float]]) -> None:
        self._refuse_as_stray_copy()
        with self._lock:
            self._results += rows
            if len(self._results) >= _MOST_RESULTS:
                self._learn()

    @property
    def needs_value_errors(self) -> bool:
        return self._method.needs_value_errors

    def _refuse_without_value_errors(self) -> None:
        if self.needs_value_errors:
            raise InputError(f"{self.name} needs each episode's value_errors, in Teacher.update")

    @in_original
    def update_episode(
        self, episode: Episode, threshold: float = math.nan, own_threshold: float = math.nan
    ) -> None:
        """Like `update`, with its success as the score, or else its return: see `DefaultScores`."""
        place, size = np.array([self.family.place(episode.task or {})]), self._scale_count
        in_target = self.family.target.holds(place)
        index = self.family.index(place) if size > 2 else in_target * (size - 1)
        outcome = np.array([[episode.total_reward], [episode.success]])
        with self._lock:
            self._scales = self._scales or DefaultScores(size, threshold)
            scores = self._scales.scores(index, in_target, outcome[0], outcome[1], own_threshold)
            self.update([episode.task or {}], scores.item(), steps=episode.length)

    @property
    def _scale_count(self) -> int:
        """The target's tasks share a scale, as do the others, where few would be met twice."""
        is_listed = self.family.combinations <= limits.LISTED_FAMILY and not self._items
        return self.family.size if is_listed and not self.family.is_spread.any() else 2

    def update_tally(self, tally: Any) -> None:
        """Takes a compiled loop's `Tally`. Any leading axes, as from `vmap`, are summed."""
        self._refuse_without_value_errors()
        fields, size = [np.asarray(field, float) for field in tally], self.family.size
        if len(fields) != 3 or any(field.shape[-1:] != (size,) for field in fields):
            raise InputError(f"tally: should be a jaxcur.Tally of this family's {size:,} tasks")
        episodes, scores, steps = (field.reshape(-1, size).sum(axis=0) for field in fields)
        if not (np.isfinite(scores + steps).all() and (steps >= 0).all()):
            raise InputError("tally: it was given an unknown task, or a score outside 0 to 1")
        tasks = np.repeat(np.arange(size), episodes.astype(int))
        # A tally has no order, so the tasks' episodes are spread evenly.
        ranks = np.arange(len(tasks)) - (np.cumsum(episodes) - episodes)[tasks]
        tasks = tasks[np.argsort((ranks + 0.5) / episodes[tasks], kind="stable")]
        means = scores[tasks] / episodes[tasks], steps[tasks] / episodes[tasks]
        self.update_places(self.family.grid[tasks], means[0].clip(0, 1), means[1])

    def update_places(
        self,
        places: np.ndarray,
        scores: np.ndarray,
        steps: np.ndarray,
        value_errors: np.ndarray | None = None,
        *,
        group_rates: np.ndarray | None = None,
    ) -> None:
        """Like `update`, for tasks that are known to be in the family, given as their places.

        `group_rates` has for each episode the success rate with the same spread as its group's.
        """
        told = scores
        if self.needs_value_errors and value_errors is not None:
            told = value_errors
        elif self._method.seeks_spread and group_rates is not None:
            told = group_rates
        self._add_batch(places, scores, steps, np.asarray(told))

    @in_original
    def _add_batch(
        self, places: np.ndarray, scores: np.ndarray, steps: np.ndarray, told: np.ndarray
    ) -> None:
        self._refuse_as_stray_copy()
        with self._lock:
            self._learn()
            if len(scores):
                self._method.update(places, told, steps)
                self._history.add(places, scores, steps)
                self._proposals.clear()

    def _learn(self) -> None:
        if self._results:
            rows, self._results = np.array(self._results), []
            has_own = self.needs_value_errors or self._method.seeks_spread
            scores, steps, own = rows[:, -3:].T
            self._add_batch(rows[:, :-3], scores, steps, own if has_own else scores)

    @in_original
    def probabilities(self) -> np.ndarray:
        """Returns the probability of each task, in the order of `family.grid`."""
        self.family.check_listable("take a compiled loop's tasks from propose_arrays")
        with self._lock:
            self._learn()
            return probabilities(self._method, self._rng)

    @property
    def history(self) -> History:
        """A copy, with all that has been told. Looking at it changes no later proposal."""
        return self._history_so_far()

    @in_original
    def _history_so_far(self) -> History:
        with self._lock:
            history = copy.deepcopy(self._history, {id(self.family): self.family})
            rows = np.array(self._results)
        if rows.size:
            history.add(rows[:, :-3], *rows[:, -3:-1].T)
        return history

    @in_original
    def status(self) -> Status:
        """Returns how far the agent has come, and where it is stuck. Print it."""
        if not (scales := self._scales):
            return status_of(self.history)
        return status_of(
            self.history, knows_wins=scales.knows_wins, counts_successes=scales.has_success
        )

    def report(self, folder: str | os.PathLike[str]) -> Path:
        """Writes report.html, with what was trained on when, and success on each axis."""
        from jaxcur.plotting import write_figures  # These load Matplotlib.
        from jaxcur.teachers.history_figures import history_figures
        from jaxcur.text import write_page

        path, history = output_folder(folder), self.history
        about = {"teacher": self.name, "status": str(self.status()), "family": self.family}
        figures = write_figures(path, history_figures(history))
        write_page(path, "training.html", figures=figures, **about)
        return path / "report.html"

    @in_original
    def state(self) -> dict[str, np.ndarray]:
        """Returns all that changes, as arrays."""
        with self._lock:
            try:
                state = prefixed("method/", state_of(self._method, Family))
            except TypeError as error:
                raise InputError(f"the teacher {self.name} cannot be saved: {error}") from None
            state |= prefixed("history/", state_of(self._history))
            state |= prefixed("scales/", state_of(self._scales) if self._scales else {})
            state["results"] = np.array(self._results)
            state["proposals"] = np.array([place for _, place in self._proposals])
            return state | {"rng": np.array(json.dumps(self._rng.bit_generator.state))}

    @in_original
    def restore(self, state: Mapping[str, np.ndarray]) -> None:
        """Takes the `state` of a teacher with the same family and method."""
        with self._lock:
            for prefix, owner in [("method/", self._method), ("history/", self._history)]:
                set_state(owner, within(prefix, state))
            if scales := within("scales/", state):
                set_state(own := DefaultScores(self._scale_count), scales)
                self._scales = own
            self._rng.bit_generator.state = json.loads(str(state["rng"]))
            self._results = state["results"].tolist()
            self._proposals = []
            if (places := state["proposals"]).size:
                self._proposals += zip(self.family.tasks(places), places, strict=True)
            # A migration may have kept an earlier method's knowledge, as episodes.
            for first in range(0, len(state.get("replay", ())), _FEWEST_RESULTS):
                rows = state["replay"][first : first + _FEWEST_RESULTS]
                self._method.update(rows[:, :-2], *rows[:, -2:].T)

    def save(self, path: str | os.PathLike[str]) -> None:
        """Writes a NumPy archive of data alone, whole or not at all."""
        arrays = self.state() | prefixed("features/", self.family.features())
        write_teacher(path, self.family.to_json(), self.name, arrays, built_in=self._is_built_in)

    @classmethod
    def load(
        cls, path: str | os.PathLike[str], method: str | MakeMethod | None = None
    ) -> "Teacher":
        """Returns the saved teacher, which goes on exactly as it would have.

        A file runs no code, so a `method` of your own has to be given again.
        """
        with located(path):
            header, arrays, _ = read_teacher(path)
            name, is_built_in = header["method"], header["built_in"] and header["method"] in METHODS
            if not (is_built_in or method):
                raise InputError(f"its method {name} is your own; pass it as method=")
            axes = axes_from_json(header["family"]["axes"], within("features/", arrays))
            family = Family(axes, left_out=header["family"]["left_out"])
            teacher = cls(family, name if is_built_in else method or "")
            lacks = within("method/", teacher.state()).keys() - within("method/", arrays).keys()
            # What the class itself gives a value, such as a setting, need not be in the file.
            lacks = {name.partition(".")[0] for name in lacks} - set(dir(type(teacher._method)))
            if any(not name.startswith("_") for name in lacks) and "replay" not in arrays:
                raise InputError(f"it was saved with the method {name}, and not {teacher.name}")
            teacher.restore(arrays)
        return teacher


def _check_count(count: Any) -> None:
    if isinstance(count, bool) or not isinstance(count, int | np.integer) or count < 0:
        raise InputError(f"count: should be a whole number, 0 or more, not {count!r:.40}")
    limits.enforce(int(count), limits.PROPOSALS, "tasks at once", "ask for fewer")
