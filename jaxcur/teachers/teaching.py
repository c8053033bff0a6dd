"""A teacher's whole state, as a plain object that knows nothing of threads or processes.

`Teaching` hands results to a method in batches, and turns what the method proposes into tasks that
exist. `jaxcur train` uses it directly, and a user reaches it through `Teacher`.
"""

import copy
import json
from collections.abc import Mapping
from typing import Any, Self

import numpy as np

from jaxcur import limits
from jaxcur.errors import InputError
from jaxcur.storage.archive import prefixed, within
from jaxcur.storage.teacher import set_state, state_of
from jaxcur.tasks.family import Family
from jaxcur.teachers.history import History
from jaxcur.teachers.method import (
    MakeMethod,
    TeachingMethod,
    checked_weights,
    make_method,
    method_name,
)
from jaxcur.teachers.scores import DefaultScores, Episode, Needs, read_results
from jaxcur.teachers.status import Status, status_of

# Results and proposals are handled in batches, since NumPy is slow on single numbers.
_FEWEST_RESULTS = 16
_MOST_RESULTS = 4096
_TASKS_FOR_A_RESULT = 256  # A listed family has one more result in a batch for so many tasks.
_MANY_RESULTS = 256  # So many at once are a batch by themselves.
_REDRAWS = 20
_DRAWS = 4096  # From which a method without `weights` gets its probabilities.


class Teaching:
    """A teaching method with its random numbers, its history and the results that await it.

    A *signal* is what the method learns from an episode. The signal is the score, unless the method
    asks for value errors or for the spread of a group of rollouts.

    Args:
      family: The tasks to choose from.
      method: A method's name, or a function that makes the method from the family.
      seed: The seed of all random choices.
    """

    def __init__(self, family: Family, method: str | MakeMethod, seed: int | None) -> None:
        self.family = family
        self.name = method_name(method)
        self.method = make_method(method, family)
        self.needs = Needs(self.method.needs_value_errors, self.method.seeks_spread)
        try:
            # The user's loop may well have the same seed, and must not draw the same numbers.
            self._rng = np.random.default_rng(np.random.SeedSequence(seed, spawn_key=[1]))
        except (TypeError, ValueError):
            raise InputError(f"seed: should be a whole number, 0 or more, not {seed!r}") from None
        self._history = History(family)
        # Not yet given to the method. A row has a place, and then a score, steps and a signal.
        self._results: list[list[float]] = []
        # Drawn, and not yet handed out: each task, with its place.
        self._proposals: list[tuple[dict[str, Any], np.ndarray]] = []
        self._item_axes = np.flatnonzero(family.is_item).tolist()
        self._scales: DefaultScores | None = None  # For `add_episode`.
        self._batch = _FEWEST_RESULTS
        # A method's work on each batch grows with the family, so a large one has larger batches.
        if self.method.lists_tasks and family.size <= limits.LISTED_FAMILY:
            scaled = family.size // _TASKS_FOR_A_RESULT
            self._batch = min(max(_FEWEST_RESULTS, scaled), _MOST_RESULTS)

    def snapshot(self) -> Self:
        """Returns a separate copy. It shares the family and the user's values, which are fixed."""
        kept = {id(self.family): self.family, id(self._proposals): list(self._proposals)}
        return copy.deepcopy(self, kept)

    def count_episodes(self) -> int:
        """Returns the number of episodes so far, with those that await the method."""
        return self._history.episodes + len(self._results)

    def propose(self, count: int) -> list[dict[str, Any]]:
        """Returns `count` tasks. It draws a batch ahead, so that single tasks are cheap."""
        self._learn_if_due()
        if self._item_axes and count > len(self._proposals):
            self._proposals.clear()  # New proposals might repeat the items of these.
        tasks = [task for task, _ in self._proposals[:count]]
        if not (lacking := count - len(tasks)):
            del self._proposals[:count]
            return tasks
        ahead = min([self._batch, *(self.family.shape[axis] for axis in self._item_axes)])
        places = _draw_places(self.method, max(lacking, ahead), self._rng)
        drawn = self.family.tasks(places)
        self._proposals = list(zip(drawn[lacking:], places[lacking:], strict=True))
        return tasks + drawn[:lacking]

    def propose_places(self, count: int) -> np.ndarray:
        """Returns the [count, axes] places of newly drawn tasks."""
        self._learn_if_due()
        if not count:
            return np.empty((0, len(self.family.axes)))
        return _draw_places(self.method, count, self._rng)

    def task_for_seed(self, seed: int) -> dict[str, Any]:
        """Returns one task. A seed gives the same task until the method learns more."""
        self._learn_if_due()
        rng = np.random.default_rng([seed, 1, self._history.episodes])
        return self.family.tasks(_draw_places(self.method, 1, rng))[0]

    def probabilities(self) -> np.ndarray:
        """Returns the [family.size] probability of each row of the family's grid."""
        family = self.family
        family.check_listable("take a compiled loop's tasks from propose_arrays")
        self._learn()
        if (weights := self.method.weights()) is None:
            places = _checked_proposals(self.method, _DRAWS, self._rng)
            places = _rounded(places, ~family.is_spread, self._rng)
            rows = family.index(family.without_absent(places))
            weights = np.bincount(rows, minlength=family.size)
        weights = checked_weights(weights, family)
        return weights / weights.sum()

    def add_results(self, places: np.ndarray, results: np.ndarray) -> None:
        """Takes [episodes, axes] places, and [3, episodes] scores, steps and signals.

        A few results wait until there are enough for a batch.
        """
        if len(places) >= max(self._batch, _MANY_RESULTS):
            scores, steps, signals = results
            self._learn_from(places, scores, steps, signals)
            return
        self._results += np.concatenate([places, results.T], axis=1).tolist()
        if len(self._results) >= _MOST_RESULTS:
            self._learn()

    def add_episode(self, episode: Episode, threshold: float, task_threshold: float) -> None:
        """Takes an episode, which `DefaultScores` scores by its success or its return.

        Args:
          episode: The episode, with its task.
          threshold: The return that solves the target, or NaN. Only the first call's counts.
          task_threshold: The return that solves the episode's own task, or NaN.
        """
        place = np.array([self.family.place(episode.task or {})], float)
        count = self._count_scales()
        in_target = self.family.target.holds(place)
        scale = self.family.index(place) if count > 2 else in_target * (count - 1)
        returns, successes = np.array([[episode.total_reward], [episode.success]])
        self._scales = self._scales or DefaultScores(count, threshold)
        score = self._scales.scores(scale, in_target, returns, successes, task_threshold).item()
        self.add_results(*read_results(self.needs, place, score, episode.length, None))

    def _count_scales(self) -> int:
        """Returns how many scales of returns are kept.

        Each task has a scale, unless few tasks would be met twice. Then there are two scales: the
        target's tasks share one scale, and all other tasks the other.
        """
        is_listed = self.family.combinations <= limits.LISTED_FAMILY and not self._item_axes
        return self.family.size if is_listed and not self.family.is_spread.any() else 2

    def add_batch(
        self,
        places: np.ndarray,
        scores: np.ndarray,
        steps: np.ndarray,
        value_errors: np.ndarray | None = None,
        *,
        group_rates: np.ndarray | None = None,
    ) -> None:
        """Has the method learn at once from episodes, which are not checked.

        Args:
          places: [episodes, axes] places of tasks in the family.
          scores: [episodes] scores from 0 to 1.
          steps: [episodes] lengths.
          value_errors: [episodes] mean absolute advantages.
          group_rates: [episodes] the success rate with the same spread as the episode's group.
        """
        signals = scores
        if self.needs.value_errors and value_errors is not None:
            signals = value_errors
        elif self.needs.spread and group_rates is not None:
            signals = group_rates
        self._learn_from(places, scores, steps, np.asarray(signals))

    def _learn_from(
        self, places: np.ndarray, scores: np.ndarray, steps: np.ndarray, signals: np.ndarray
    ) -> None:
        self._learn()  # The waiting results are older, so they come first.
        if len(scores):
            self.method.update(places, signals, steps)
            self._history.add(places, scores, steps)
            self._proposals.clear()

    def _learn_if_due(self) -> None:
        if len(self._results) >= self._batch:
            self._learn()

    def _learn(self) -> None:
        """Hands the waiting results to the method."""
        if not self._results:
            return
        rows = np.array(self._results)
        self._results = []
        scores, steps, signals = rows[:, -3:].T
        if not (self.needs.value_errors or self.needs.spread):
            signals = scores
        self._learn_from(rows[:, :-3], scores, steps, signals)

    def history(self) -> History:
        """Returns a copy of the history, with the waiting results. The method learns nothing."""
        history = copy.deepcopy(self._history, {id(self.family): self.family})
        if self._results:
            rows = np.array(self._results)
            history.add(rows[:, :-3], scores=rows[:, -3], steps=rows[:, -2])
        return history

    def status(self) -> Status:
        """Returns what the history shows of the agent's progress."""
        if not (scales := self._scales):
            return status_of(self.history())
        return status_of(
            self.history(), knows_wins=scales.knows_wins, counts_successes=scales.has_success
        )

    def state(self) -> dict[str, np.ndarray]:
        """Returns all that changes, as arrays."""
        try:
            state = prefixed("method/", state_of(self.method, Family))
        except TypeError as error:
            raise InputError(f"the teacher {self.name} cannot be saved: {error}") from None
        state |= prefixed("history/", state_of(self._history))
        state |= prefixed("scales/", state_of(self._scales) if self._scales else {})
        state["results"] = np.array(self._results)
        state["proposals"] = np.array([place for _, place in self._proposals])
        state["rng"] = np.array(json.dumps(self._rng.bit_generator.state))
        return state

    def can_restore(self, state: Mapping[str, np.ndarray]) -> bool:
        """Returns whether a saved `state` has all the attributes that this method needs."""
        lacks = within("method/", self.state()).keys() - within("method/", state).keys()
        # What the class itself gives a value, such as a setting, need not be in the file.
        lacks = {name.partition(".")[0] for name in lacks} - set(dir(type(self.method)))
        return "replay" in state or all(name.startswith("_") for name in lacks)

    def restore(self, state: Mapping[str, np.ndarray]) -> None:
        """Takes the `state` of a teacher with the same family and method."""
        set_state(self.method, within("method/", state))
        set_state(self._history, within("history/", state))
        if saved_scales := within("scales/", state):
            self._scales = DefaultScores(self._count_scales())
            set_state(self._scales, saved_scales)
        self._rng.bit_generator.state = json.loads(str(state["rng"]))
        self._results = state["results"].tolist()
        self._proposals = []
        if (places := state["proposals"]).size:
            self._proposals += zip(self.family.tasks(places), places, strict=True)
        # A migration may have kept an earlier method's knowledge, as episodes.
        for first in range(0, len(state.get("replay", ())), _FEWEST_RESULTS):
            rows = state["replay"][first : first + _FEWEST_RESULTS]
            self.method.update(rows[:, :-2], rows[:, -2], rows[:, -1])


def _draw_places(method: TeachingMethod, count: int, rng: np.random.Generator) -> np.ndarray:
    """Returns [count, axes] places of tasks that exist, with no item twice.

    A wrong place is drawn again. A place that stays wrong becomes the nearest task, or gets an
    unused item.
    """
    family = method.family
    places = _raw_places(method, count, rng)
    if not (family.left_out or family.is_item.any()):
        return places
    item_axes = np.flatnonzero(family.is_item).tolist()

    def absent() -> np.ndarray:
        return ~family.exists[family.index(places)] if family.left_out else np.zeros(count, bool)

    def repeated(axis: int, present: np.ndarray) -> np.ndarray:
        """Marks the later uses of each item, unless there are more tasks than items."""
        rows = present[:, axis].copy()
        if rows.sum() > family.shape[axis]:
            return np.zeros(count, bool)
        _, first_uses = np.unique(places[rows, axis], return_index=True)
        rows[np.flatnonzero(rows)[first_uses]] = False
        return rows

    for _ in range(_REDRAWS):
        present = family.present(places)
        wrong = np.any([absent(), *(repeated(axis, present) for axis in item_axes)], axis=0)
        if not wrong.any():
            return places
        places = places.astype(float)
        places[wrong] = _raw_places(method, int(wrong.sum()), rng)
    present = family.present(places)
    for axis in item_axes:
        rows = repeated(axis, present)
        used = places[present[:, axis], axis]
        others = rng.choice(family.shape[axis], min(family.shape[axis], 2 * count), replace=False)
        places[rows, axis] = others[~np.isin(others, used)][: rows.sum()]
    for row in np.flatnonzero(absent()):
        others = family.grid[family.exists]
        places[row] = others[abs(others - places[row]).sum(axis=1).argmin()]
    return places


def _raw_places(method: TeachingMethod, count: int, rng: np.random.Generator) -> np.ndarray:
    """Returns the method's proposals, with whole positions on lists and fractions on intervals."""
    family = method.family
    places = _checked_proposals(method, count, rng)
    if places.dtype.kind != "f":
        places = family.jittered(places, rng)
    else:
        places = _rounded(places, ~family.is_range, rng)
    return family.without_absent(places)


def _rounded(places: np.ndarray, axes: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Rounds where the mask `axes` is true, upwards with the probability of the fraction."""
    draws = rng.random(places.shape)[:, axes]
    rounded = places.copy(order="K")
    whole = np.floor(places[:, axes])
    rounded[:, axes] = whole + (draws < places[:, axes] - whole)
    return rounded


def _checked_proposals(method: TeachingMethod, count: int, rng: np.random.Generator) -> np.ndarray:
    places = np.asarray(method.propose(count, rng))
    top = method.family.top
    is_shaped = places.shape == (count, len(top))
    if not (is_shaped and places.min() >= 0 and (places.max(axis=0) <= top).all()):
        raise ValueError(f"a teacher should propose [{count}, axes] places, from 0 to {top}")
    return places
