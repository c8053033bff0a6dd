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
from jaxcur.tasks.family import Family
from jaxcur.teachers.history import History
from jaxcur.teachers.kinds import MakeMethod, make_method, method_name
from jaxcur.teachers.method import checked_places, probabilities, rounded
from jaxcur.teachers.names import DEFAULT_METHOD, METHODS
from jaxcur.teachers.scores import DefaultScores, Episode
from jaxcur.teachers.sharing import Home, in_original, is_copied_by_gymnasium
from jaxcur.teachers.status import Status, status_of

# Results and proposals are handled in batches, since NumPy is slow on single numbers.
_FEWEST_RESULTS, _MOST_RESULTS, _TASKS_FOR_A_RESULT = 16, 4096, 256
_CHANGING = ("_method", "_history", "_rng", "_results", "_scales")
_REDRAWS = 20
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
            self._rng = np.random.default_rng(seed)
        except (TypeError, ValueError):
            raise InputError(f"seed: should be a whole number, 0 or more, not {seed!r}") from None
        self._history, self._lock = History(self.family), threading.RLock()
        # Not yet given to the method: a place, a score, steps and a value error in each row.
        self._results: list[list[float]] = []
        self._proposals: list[dict[str, Any]] = []  # Drawn, and not yet handed out.
        self._scales: DefaultScores | None = None  # For `update_episode`.
        self.home = Home(self)
        # A method's work on each batch grows with the family, so a large one has larger batches.
        listed = self.family.size if self.family.size <= limits.LISTED_FAMILY else 0
        self._batch = min(max(_FEWEST_RESULTS, listed // _TASKS_FOR_A_RESULT), _MOST_RESULTS)

    @in_original
    def __repr__(self) -> str:
        episodes = self._history.episodes + len(self._results)
        return f"<Teacher {self.name!r}: {self.family.size:,} tasks, {episodes:,} episodes so far>"

    def __getstate__(self) -> dict[str, Any]:
        with self._lock if self.home.is_here else contextlib.nullcontext():
            changing = {name: vars(self)[name] for name in _CHANGING}
            copied = copy.deepcopy(changing, {id(self.family): self.family})
            return vars(self) | copied | {"_proposals": list(self._proposals), "_lock": None}

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state, _lock=threading.RLock(), home=state["home"].of_copy(self))

    def __deepcopy__(self, memo: dict[int, Any]) -> "Teacher":
        return self if is_copied_by_gymnasium() else copy.copy(self)

    def _refuse_as_stray_copy(self) -> None:
        if self.home.refusal:
            raise InputError(self.home.refusal)

    @in_original
    def propose(self, count: int = 1) -> list[dict[str, Any]]:
        """Returns `count` tasks, each a dictionary with a value for every axis."""
        if isinstance(count, bool) or not isinstance(count, int | np.integer) or count < 0:
            raise InputError(f"count: should be a whole number, 0 or more, not {count!r:.40}")
        limits.enforce(count, limits.PROPOSALS, "tasks at once", "ask for fewer")
        with self._lock:
            if len(self._results) >= self._batch:
                self._learn()
            if (lacking := count - len(self._proposals)) > 0:
                self._proposals += self.family.tasks(
                    self._drawn(max(lacking, self._batch), self._rng)
                )
            tasks, self._proposals[:count] = self._proposals[:count], []
        return tasks

    @in_original
    def task_for_seed(self, seed: int) -> dict[str, Any]:
        """Like `propose`, but a seed gives the same task until the teacher learns more."""
        with self._lock:
            if len(self._results) >= self._batch:
                self._learn()
            rng = np.random.default_rng([seed, 1, self._history.episodes])
            return self.family.tasks(self._drawn(1, rng))[0]

    def _drawn(self, count: int, rng: np.random.Generator) -> np.ndarray:
        """Draws again for the tasks that are left out, and at last takes the nearest others."""
        self._refuse_as_stray_copy()
        family, places = self.family, self._of_the_method(count, rng)
        for _ in range(_REDRAWS if family.left_out else 0):
            if not (absent := ~family.exists[family.index(places)]).any():
                return places
            places = places.astype(float)
            places[absent] = self._of_the_method(int(absent.sum()), rng)
        for row in np.flatnonzero(~family.exists[family.index(places)]) if family.left_out else ():
            others = family.grid[family.exists]
            places[row] = others[abs(others - places[row]).sum(axis=1).argmin()]
        return places

    def _of_the_method(self, count: int, rng: np.random.Generator) -> np.ndarray:
        family = self.family
        places = checked_places(self._method.propose(count, rng), count, family)
        if places.dtype.kind == "f":
            return np.where(family.is_range, places, rounded(places, rng))
        if not family.is_range.any():
            return places
        # A point of a range stands for the numbers around it. Its two ends stand for themselves.
        inner = family.is_range & (places > 0) & (places < family.top)
        return places + inner * rng.uniform(-0.499, 0.499, places.shape)

    def update(
        self,
        tasks: Iterable[Mapping[str, Any]] | Mapping[str, Any],
        scores: npt.ArrayLike,
        *,
        steps: npt.ArrayLike | None = None,
        value_errors: npt.ArrayLike | None = None,
    ) -> None:
        """Takes episodes' tasks and their scores from 0 to 1, at any time and in any order.

        With `steps`, their lengths, time is counted in steps and not in episodes. "plr" needs
        `value_errors`: each one's mean absolute advantage. If any is refused, none is taken.
        """
        is_one = isinstance(tasks, Mapping | str) or not isinstance(tasks, Iterable)
        given: list[Any] = [tasks] if is_one else list(tasks)
        count = len(given)
        scored = _numbers("scores", scores, count, 1)
        lengths = [1.0] * count if steps is None else _numbers("steps", steps, count, 2**40)
        if value_errors is None:
            self._refuse_without_value_errors()
            errors = scored
        else:
            errors = _numbers("value_errors", value_errors, count, 1e300)
        if count >= max(self._batch, _MANY_RESULTS):
            self.update_places(self.family.places(given), *map(np.array, (scored, lengths, errors)))
            return
        rows = list(map(self.family.place, given))
        for row, *result in zip(rows, scored, lengths, errors, strict=True):
            row += result
        self._add_results(rows)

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
            self.update([episode.task or {}], scores, steps=episode.length)

    @property
    def _scale_count(self) -> int:
        """In a family that is too large to list, all easier tasks share a scale."""
        return self.family.size if self.family.size <= limits.LISTED_FAMILY else 2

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

    @in_original
    def update_places(
        self,
        places: np.ndarray,
        scores: np.ndarray,
        steps: np.ndarray,
        value_errors: np.ndarray | None = None,
    ) -> None:
        """Like `update`, for tasks that are known to be in the family, given as their places."""
        self._refuse_as_stray_copy()
        with self._lock:
            self._learn()
            if len(scores):
                uses_errors = self.needs_value_errors and value_errors is not None
                self._method.update(
                    places, np.asarray(value_errors if uses_errors else scores), steps
                )
                self._history.add(places, scores, steps)
                self._proposals.clear()

    def _learn(self) -> None:
        if self._results:
            rows, self._results = np.array(self._results), []
            self.update_places(rows[:, :-3], *rows[:, -3:].T)

    @in_original
    def probabilities(self) -> np.ndarray:
        """Returns the probability of each task, in the order of `family.grid`."""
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
        return status_of(self.history, knows_wins=not self._scales or self._scales.knows_wins)

    def report(self, folder: str | os.PathLike[str]) -> Path:
        """Writes report.html, with what was trained on when, and success on each axis."""
        from jaxcur.plotting import write_figures  # These load Matplotlib.
        from jaxcur.teachers.report import history_figures, write_teacher_page

        path, history = output_folder(folder), self.history
        write_teacher_page(
            path,
            history,
            self.name,
            str(self.status()),
            figures=write_figures(path, history_figures(history)),
        )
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
            state["proposals"] = np.array(list(map(self.family.place, self._proposals)))
            ranges = [
                [t[n] for n, is_range in zip(t, self.family.is_range, strict=True) if is_range]
                for t in self._proposals
            ]
            state["proposed_numbers"] = np.array(ranges)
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
            self._proposals = (
                self.family.tasks(state["proposals"]) if state["proposals"].size else []
            )
            # A number would not come back from its place to the last bit.
            names = np.array(list(self.family.axes))[self.family.is_range].tolist()
            for task, numbers in zip(
                self._proposals, state["proposed_numbers"].tolist(), strict=True
            ):
                task.update(zip(names, numbers, strict=True))

    def save(self, path: str | os.PathLike[str]) -> None:
        """Writes a NumPy archive of data alone, whole or not at all."""
        write_teacher(
            path, self.family.to_json(), self.name, self.state(), built_in=self._is_built_in
        )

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
            teacher = cls(Family.from_json(header["family"]), name if is_built_in else method or "")
            settings = dir(type(teacher._method))  # Those of a subclass need not be in the file.
            if within("method/", teacher.state()).keys() - {*within("method/", arrays), *settings}:
                raise InputError(f"it was saved with the method {name}, and not {teacher.name}")
            teacher.restore(arrays)
        return teacher


def _numbers(name: str, given: Any, count: int, most: float) -> list[float]:
    """Takes a number, or a list or any library's array of them."""
    values = given.tolist() if hasattr(given, "tolist") else given
    values = values if isinstance(values, Iterable) and not isinstance(values, str) else [values]
    try:
        numbers = [value if type(value) is float else _number(value) for value in values]
    except (TypeError, ValueError):
        raise InputError(f"{name}: should be numbers, not {given!r:.60}") from None
    if len(numbers) != count:
        raise InputError(f"{name}: there are {len(numbers)} for {count} tasks")
    for number in numbers:
        if not 0 <= number <= most:
            limit = "from 0 to 1" if most == 1 else "0 or more, and finite"
            raise InputError(f"{name}: each should be {limit}, not {number}")
    return numbers


def _number(value: Any) -> float:
    if isinstance(value, str | bytes):
        raise TypeError
    return float(value)
