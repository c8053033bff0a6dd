"""What all teaching methods share: their base class, two baselines, and how one is named.

Each of the other built-in methods has a module of its own, which `names.METHODS` lists.
"""

from collections.abc import Callable, Iterable
from typing import Any

import numpy as np

from jaxcur.errors import InputError, import_named, keyword
from jaxcur.storage.teacher import saved_as
from jaxcur.tasks.family import Family
from jaxcur.teachers.names import EXPLORE, METHODS, TEACHERS

LEVEL = "level"  # The axis that `jaxcur train` adds on MiniGrid.


class TeachingMethod:
    """Chooses tasks from their scores. A subclass gives `update`, and `weights` or `propose`.

    A place is a task's position on each axis of the family, from 0 at the easiest value. Keep all
    state in attributes that are arrays or numbers: those are what a saved teacher holds.
    """

    needs_value_errors = False  # If so, `update` gets them in place of the scores.
    # If so, a group of rollouts counts as the success rate that has the same variance.
    seeks_spread = False
    lists_tasks = True  # Whether its work on each batch grows with the family.

    def __init__(self, family: Family) -> None:
        self.family = family

    def update(self, places: np.ndarray, scores: np.ndarray, steps: np.ndarray) -> None:
        """Takes [episodes, axes] places, scores from 0 to 1, and lengths, or 1 if unknown."""

    def weights(self) -> np.ndarray | None:
        """Returns the weight with which to draw each row of `family.grid`."""
        return None

    def propose(self, count: int, rng: np.random.Generator) -> np.ndarray:
        """Returns [count, axes] places. Between two listed values, either is drawn."""
        weights = self.weights()
        if weights is None:
            raise NotImplementedError(f"{type(self).__name__} needs `weights` or `propose`")
        totals = np.cumsum(checked_weights(weights, self.family))
        return self.family.grid[totals.searchsorted(rng.random(count) * totals[-1], "right")]


def checked_weights(given: np.ndarray, family: Family) -> np.ndarray:
    weights = np.asarray(given, float)
    if weights.shape != (family.size,) or not (np.isfinite(weights.sum()) and weights.min() >= 0):
        raise ValueError(f"a teacher's weights should be {family.size} numbers, 0 or more")
    weights = weights * family.exists if family.left_out or family.is_nested else weights
    return weights if weights.any() else family.exists.astype(float)


class Uniform(TeachingMethod):
    """Alike on the ordered axes, and as in the target on the others."""

    lists_tasks = False

    def weights(self) -> np.ndarray:
        return target_weights(self.family, any_order=True)

    def propose(self, count: int, rng: np.random.Generator) -> np.ndarray:
        if self.family.left_out:
            return super().propose(count, rng)
        points = rng.integers(self.family.shape, size=(count, len(self.family.shape)))
        return with_target_values(self.family, points, rng)


class TargetOnly(TeachingMethod):
    lists_tasks = False

    def weights(self) -> np.ndarray:
        return target_weights(self.family)

    def propose(self, count: int, rng: np.random.Generator) -> np.ndarray:
        return self.family.target.draw(count, rng)


def with_target_values(family: Family, points: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Keeps these whole positions on the ordered axes, and draws the others as the target does."""
    if family.target.is_one_task:
        return points
    drawn = np.array([axis.draw_target(len(points), rng) for axis in family.axes.values()], float)
    return np.where(family.is_ordered, family.jittered(points, rng), drawn.T)


def target_weights(family: Family, *, any_order: bool = False) -> np.ndarray:
    """For each row of the grid. With `any_order`, an ordered axis has all its values alike."""
    weights, present = family.exists.astype(float), family.present(family.grid)
    for column, axis in enumerate(family.axes.values()):
        is_even = any_order and axis.is_ordered
        shares = 1 / len(axis) if is_even else axis.target_shares()[family.grid[:, column]]
        weights *= np.where(present[:, column], shares, 1)
    return weights


_MOST_FORGOTTEN = 20  # A large batch forgets only as much as this many episodes would.


class RunningMeans:
    """Older episodes count less, by `decay` for each new one in the same task.

    Each task starts with `prior_weight` episodes of the value 0.
    """

    file_names = saved_as("weights means", decay="_decay")

    def __init__(self, tasks: int, decay: float, prior_weight: float = 1) -> None:
        self.weights, self.means = np.full(tasks, prior_weight, float), np.zeros(tasks)
        self._decay = decay

    def update(self, tasks: np.ndarray, values: np.ndarray) -> None:
        touched, inverse, counts = np.unique(tasks, return_inverse=True, return_counts=True)
        kept = self.weights[touched] * self._decay ** np.minimum(counts, _MOST_FORGOTTEN)
        self.weights[touched] = kept + counts
        totals = kept * self.means[touched] + np.bincount(inverse, values)
        self.means[touched] = totals / self.weights[touched]


MakeMethod = Callable[[Family], TeachingMethod]


def method_name(given: str | MakeMethod) -> str:
    if not isinstance(given, str):
        return getattr(given, "__name__", type(given).__name__)
    return given.strip() if ":" in given else keyword("teacher", given, TEACHERS)


def method_named(given: str | MakeMethod) -> Any:
    """Takes a name, "package.module:Name", or a subclass of `TeachingMethod`."""
    if not isinstance(given, str):
        return given
    if (name := method_name(given)) == EXPLORE:
        raise InputError(
            "the teacher explore steps the simulator and trains the network itself, so only "
            "jaxcur.train has it"
        )
    return import_named("teacher", f"jaxcur.teachers.{METHODS[name]}" if name in METHODS else name)


def make_method(given: str | MakeMethod, family: Family) -> TeachingMethod:
    method = make(family) if callable(make := method_named(given)) else None
    if not isinstance(method, TeachingMethod):
        raise InputError(f"teacher: {given!r:.60} is no name and no jaxcur.TeachingMethod")
    return method


def methods_named(
    given: str | MakeMethod | Iterable[str | MakeMethod], is_usable: Callable[[str], bool] = bool
) -> dict[str, str | MakeMethod]:
    """Takes one or several, names with commas, or "all" for each built-in one that `is_usable`."""
    several = (
        given.split(",")
        if isinstance(given, str)
        else given
        if isinstance(given, Iterable)
        else [given]
    )
    methods: dict[str, str | MakeMethod] = {}
    for each in several:
        if not isinstance(each, str):
            if methods.setdefault(name := method_name(each), each) is not each or name in TEACHERS:
                raise InputError(f"teacher: two are named {name}; rename one")
        elif each.strip().lower() == "all":
            methods |= {name: name for name in filter(is_usable, TEACHERS)}
        elif each.strip():
            methods[method_name(each)] = method_name(each)
    if not methods:
        raise InputError(f"teacher: name one or more of {', '.join(TEACHERS)}")
    return methods
