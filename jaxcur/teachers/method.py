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

# On MiniGrid, `jaxcur train` gives `plr` these two axes: the variant, and the seed of a level.
LEVEL_AXES = ("task", "level")


class TeachingMethod:
    """The base class of methods, which choose tasks from the scores of earlier episodes.

    A subclass defines `update`, and either `weights` or `propose`. It sees a task as a *place*: the
    task's position on each axis of the family, from 0 at the easiest value. Keep all state in
    attributes that are NumPy arrays or numbers, since only those are saved.

    Args:
      family: The tasks to choose from.

    Attributes:
      family: That `Family`. Its `grid` lists all places, and its `index` numbers them.
      needs_value_errors: Set this in a subclass to get value errors in place of scores.
      seeks_spread: Set this to get, for each rollout of a group, the success rate that has the same
        variance as the group's scores.
      lists_tasks: Whether the work on each batch grows with the family. If so, a large family's
        episodes come in larger batches.
    """

    needs_value_errors = False
    seeks_spread = False
    lists_tasks = True

    def __init__(self, family: Family) -> None:
        self.family = family

    def update(self, places: np.ndarray, scores: np.ndarray, steps: np.ndarray) -> None:
        """Learns from a batch of episodes. By default it does nothing.

        Args:
          places: [episodes, axes] places of the episodes' tasks.
          scores: [episodes] scores from 0 to 1.
          steps: [episodes] lengths, which are 1 where they are unknown.
        """

    def weights(self) -> np.ndarray | None:
        """Says how often each task should be drawn.

        Returns:
          A weight of 0 or more for each of the [family.size] rows of `family.grid`. The weights
          need not sum to 1. By default None, for a method that defines `propose` instead.
        """
        return None

    def propose(self, count: int, rng: np.random.Generator) -> np.ndarray:
        """Draws tasks, by default by their `weights`. Define it for a family too large to list.

        Args:
          count: The number of tasks.
          rng: The teacher's random numbers. Use no others, so that a run can be repeated.

        Returns:
          [count, axes] places. A fraction between two listed values becomes either value.

        Raises:
          NotImplementedError: If the subclass defines neither this method nor `weights`.
        """
        weights = self.weights()
        if weights is None:
            raise NotImplementedError(f"{type(self).__name__} needs `weights` or `propose`")
        totals = np.cumsum(checked_weights(weights, self.family))
        return self.family.grid[totals.searchsorted(rng.random(count) * totals[-1], "right")]


def checked_weights(weights: np.ndarray, family: Family) -> np.ndarray:
    """Returns a method's weights with 0 for tasks that do not exist, or even ones if all are 0."""
    weights = np.asarray(weights, float)
    if weights.shape != (family.size,) or not (np.isfinite(weights.sum()) and weights.min() >= 0):
        raise ValueError(f"a teacher's weights should be {family.size} numbers, 0 or more")
    weights = weights * family.exists if family.left_out or family.is_nested else weights
    return weights if weights.any() else family.exists.astype(float)


class Uniform(TeachingMethod):
    """A baseline that draws ordered axes uniformly, and the other axes as the target does."""

    lists_tasks = False

    def weights(self) -> np.ndarray:
        return target_weights(self.family, any_order=True)

    def propose(self, count: int, rng: np.random.Generator) -> np.ndarray:
        if self.family.left_out:
            return super().propose(count, rng)
        points = rng.integers(self.family.shape, size=(count, len(self.family.shape)))
        return with_target_values(self.family, points, rng)


class TargetOnly(TeachingMethod):
    """A baseline without a curriculum: it draws only the target's tasks."""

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
    """Returns the target's [family.size] weight for each row of the grid.

    With `any_order`, all values of an ordered axis count alike, and not only the last.
    """
    weights = family.exists.astype(float)
    present = family.present(family.grid)
    for column, axis in enumerate(family.axes.values()):
        is_even = any_order and axis.is_ordered
        shares = 1 / len(axis) if is_even else axis.target_shares()[family.grid[:, column]]
        weights *= np.where(present[:, column], shares, 1)
    return weights


_MOST_FORGOTTEN = 20  # A large batch forgets only as much as this many episodes would.


class RunningMeans:
    """Each task's recent mean of some quantity.

    Args:
      tasks: The number of tasks.
      decay: What older episodes are multiplied by, for each new episode in the same task.
      prior_weight: Each task starts with so many episodes of the value 0.
    """

    file_names = saved_as("weights means", decay="_decay")

    def __init__(self, tasks: int, decay: float, prior_weight: float = 1) -> None:
        self.weights = np.full(tasks, prior_weight, float)
        self.means = np.zeros(tasks)
        self._decay = decay

    def update(self, tasks: np.ndarray, values: np.ndarray) -> None:
        """Takes the [episodes] indices of tasks, and the episodes' values."""
        touched, inverse, counts = np.unique(tasks, return_inverse=True, return_counts=True)
        kept = self.weights[touched] * self._decay ** np.minimum(counts, _MOST_FORGOTTEN)
        self.weights[touched] = kept + counts
        totals = kept * self.means[touched] + np.bincount(inverse, values)
        self.means[touched] = totals / self.weights[touched]


MakeMethod = Callable[[Family], TeachingMethod]


def method_name(choice: str | MakeMethod) -> str:
    """Returns the name under which a method is shown and saved. It refuses an unknown name."""
    if not isinstance(choice, str):
        return getattr(choice, "__name__", type(choice).__name__)
    return choice.strip() if ":" in choice else keyword("teacher", choice, TEACHERS)


def method_named(choice: str | MakeMethod) -> Any:
    """Returns the class for a built-in name, for "package.module:Name", or for a class."""
    if not isinstance(choice, str):
        return choice
    if (name := method_name(choice)) == EXPLORE:
        raise InputError(
            "the teacher explore steps the simulator and trains the network itself, so only "
            "jaxcur.train has it"
        )
    return import_named("teacher", f"jaxcur.teachers.{METHODS[name]}" if name in METHODS else name)


def make_method(choice: str | MakeMethod, family: Family) -> TeachingMethod:
    """Makes a method for a family, from the method's name or class."""
    method = make(family) if callable(make := method_named(choice)) else None
    if not isinstance(method, TeachingMethod):
        raise InputError(
            "teacher: should be a method's name or a subclass of jaxcur.TeachingMethod, not "
            f"{choice!r:.60}"
        )
    return method


def methods_named(
    choice: str | MakeMethod | Iterable[str | MakeMethod], is_usable: Callable[[str], bool] = bool
) -> dict[str, str | MakeMethod]:
    """Returns the methods that a user has asked for, by name.

    Args:
      choice: A method, a list of methods, or names with commas. "all" stands for the built-in ones.
      is_usable: Says which of the built-in names "all" includes.
    """
    several: Iterable[str | MakeMethod]
    if isinstance(choice, str):
        several = choice.split(",")
    else:
        several = choice if isinstance(choice, Iterable) else [choice]
    methods: dict[str, str | MakeMethod] = {}
    for method in several:
        if not isinstance(method, str):
            if (
                methods.setdefault(name := method_name(method), method) is not method
                or name in TEACHERS
            ):
                raise InputError(f"teacher: two are named {name}; rename one")
        elif method.strip().lower() == "all":
            methods |= {name: name for name in filter(is_usable, TEACHERS)}
        elif method.strip():
            methods[method_name(method)] = method_name(method)
    if not methods:
        raise InputError(f"teacher: name one or more of {', '.join(TEACHERS)}")
    return methods
