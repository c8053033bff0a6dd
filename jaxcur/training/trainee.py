"""One agent of a run, with the teacher that picks its tasks, and its lines of the log."""

import collections
import math
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from jaxcur.errors import NotFinite
from jaxcur.learners.session import NEVER, Session
from jaxcur.storage.archive import Arrays, prefixed, within
from jaxcur.storage.teacher import saved_as, set_state, state_of
from jaxcur.tasks.axes import Interval
from jaxcur.tasks.buffer import Episodes, Listing, TaskBuffer, TaskValue
from jaxcur.tasks.family import Family
from jaxcur.tasks.values import Axis, label
from jaxcur.teachers.sampler import SamplerSettings, TaskSampler
from jaxcur.training.race import Standing
from jaxcur.training.settings import is_plain

if TYPE_CHECKING:
    from jaxcur.exploration.exploration import Exploration

_MOST_NAMES = 100  # For one listed task. Each name is also a chart in TensorBoard.


class Practice(NamedTuple):
    """The training episodes between two updates of the teacher, and their scores [episodes]."""

    episodes: Episodes
    scores: np.ndarray


class Trainee:
    """Proposes tasks, lets the agent learn, and tells the teacher.

    Args:
      teaching: The teacher's settings.
      seed: The seed of the teacher's random choices.
      new_session: Makes an untrained agent, whose first episodes are drawn from a buffer.

    Attributes:
      teacher: Picks each episode's task.
      session: Holds the agent.
      standing: What a race knows of the agent.
      learned: The agent's steps of learning.
      next_update: The steps of learning at which the teacher learns next.
      evaluated_at: The value of `steps` at the agent's last evaluation, or -1.
    """

    file_names = saved_as("learned next_update evaluated_at standing")

    def __init__(
        self, teaching: SamplerSettings, seed: int, new_session: Callable[[TaskBuffer], Session]
    ) -> None:
        self._teaching = teaching
        self._family = teaching.listing.family
        self._is_plain = is_plain(teaching.method)
        self.teacher = TaskSampler(teaching, seed)
        self.session = new_session(self.teacher.buffer)
        goal = teaching.threshold if self._is_plain else _reach_to_aim_for(self._family)
        self.standing = Standing(teaching.every, goal)
        self.learned = 0
        self.next_update = teaching.every
        self.evaluated_at = -1

    @property
    def steps(self) -> int:
        """The agent's steps of learning and exploration."""
        return self.standing.steps

    def learn(self, steps: int, exploration: "Exploration | None") -> Practice | None:
        """Lets the agent learn, and tells the teacher of the episodes that end.

        Args:
          steps: How many steps to learn for. They must not go past `next_update`.
          exploration: The search for solutions that this agent guides, if any. It is told too.

        Returns:
          The interval's episodes if these steps complete an interval, and otherwise None.
        """
        # Propose: each episode that begins from now on takes its task from this buffer.
        tasks = [self.teacher.buffer]

        # Act and learn.
        stop = np.array([self.learned + steps])
        (learned,), _, (ended,) = self.session.advance(stop, np.array([NEVER]), tasks)
        self.standing.add_steps(int(learned) - self.learned)
        self.learned = int(learned)
        self.check_numbers(ended.returns)

        # Tell the teacher how each episode went.
        self.teacher.tell(ended)
        in_target = self.teacher.in_target(ended.tasks)
        self.standing.add_episodes(ended.returns[in_target], ended.lengths[in_target])
        if exploration:
            exploration.tell(ended)
        if self.learned < self.next_update:
            return None
        self.next_update += self._teaching.every
        practice = Practice(*self.teacher.update())
        if len(practice.scores):
            wins = float(np.mean(practice.scores >= 1)) if self.teacher.knows_wins else None
            self.standing.add_interval(self._progress(practice), wins)
        return practice

    def note_evaluation(self, mean_return: float, returns: np.ndarray, *, was_due: bool) -> None:
        """Notes that the agent has been evaluated as it is now.

        Args:
          mean_return: The result of the evaluation.
          returns: [episodes] Each episode's return. It is empty if only the mean is known.
          was_due: Whether the schedule asked for this evaluation. A last evaluation out of turn
            must not steer a run that is later extended.
        """
        if was_due:
            self.standing.add_evaluation(mean_return)
        self.standing.add_episodes(returns, lengths=np.empty(0))
        self.evaluated_at = self.steps

    def _progress(self, practice: Practice) -> float:
        """Returns how far an interval's episodes have come: their return, or else their reach.

        A teacher keeps the score near a half, so a taught agent's gains show in the difficulty.
        """
        if self._is_plain:
            return float(practice.episodes.returns.mean())
        places = self.teacher.places_of(practice.episodes.tasks)
        return float(np.mean(practice.scores * difficulty(self._family, places)))

    def check_numbers(self, returns: np.ndarray | float) -> None:
        """Raises `NotFinite` for a NaN or infinite return, unless the weights have diverged."""
        if not (np.isfinite(returns).all() or self.session.has_diverged()):
            raise NotFinite("a reward is")

    def log_fields(self, practice: Practice, final: str) -> dict[str, Any]:
        """Returns the fields of a log's training line. `final` is the final task's name."""
        episodes, scores = practice
        (losses,) = self.session.losses
        names = [task.name for task in self.session.start.plan.tasks]
        return {
            "episodes": len(scores),
            "return": float(episodes.returns.mean()) if len(scores) else math.nan,
            "score": float(scores.mean()) if len(scores) else math.nan,
            **losses,
            "tasks": episodes_by_task(self._teaching.listing, names, final, episodes.tasks),
        }

    def to_arrays(self) -> dict[str, np.ndarray]:
        """Returns the teacher's and the agent's state. The `Team` saves any exploration."""
        return (
            prefixed("teacher/", self.teacher.to_arrays())
            | prefixed("learner/", self.session.to_arrays())
            | prefixed("progress/", state_of(self))
        )

    def from_arrays(self, arrays: Arrays) -> None:
        """Restores the state that `to_arrays` returned."""
        self.session.from_arrays(within("learner/", arrays))
        self.teacher.from_arrays(within("teacher/", arrays))
        set_state(self, within("progress/", arrays))


def _reach_to_aim_for(family: Family) -> float:
    """Returns the target's mean difficulty, or NaN if the family has no tasks outside the target.

    In that case any gain shows in the target's return, which is the fairer measure.
    """
    if not family.is_ordered.any():
        return math.nan
    return float(difficulty(family, family.target.draw(256, np.random.default_rng(0))).mean())


def difficulty(family: Family, places: np.ndarray) -> np.ndarray:
    """Returns each task's distance from the easiest one, from 0 to 1, as a mean over the axes."""
    has_easy_end = (family.is_ordered | family.is_range) & (family.top > 0)
    if not has_easy_end.any():
        return np.ones(len(places))
    starts, tops = family.starts[has_easy_end], family.top[has_easy_end]
    distances = abs(places[:, has_easy_end] - starts) / np.maximum(starts, tops - starts)
    return distances.mean(axis=1)


def episodes_by_task(
    listing: Listing, names: Sequence[str], final: str, tasks: TaskValue
) -> dict[str, int]:
    """Returns the number of episodes under each name.

    An episode that received numbers at `reset` is named after those, such as "gravity=1 to 2.1".
    Where that would give too many names, it is only called easier or, in the target, varied.

    Args:
      listing: Says which axes are listed tasks, and which are numbers for `reset`.
      names: The names of the listed tasks.
      final: The name of the final task, which only that task's episodes get.
      tasks: The task of each episode.
    """
    if tasks.place is None:
        counts = np.bincount(tasks.index, minlength=len(names)).tolist()
        return {name: count for name, count in zip(names, counts, strict=True) if count}
    family = listing.family
    columns = [parameter.axis for parameter in listing.parameters]
    places = tasks.place[:, columns]
    is_last = places == family.top[columns]
    is_unchanged = (is_last & family.is_ordered[columns]).all(axis=1)
    is_easier = (~is_last & family.is_ordered[columns]).any(axis=1)
    is_detailed = math.prod(family.shape[column] for column in columns) <= _MOST_NAMES
    cells = np.floor(places) if is_detailed else places[:, :0]
    keys = np.column_stack([tasks.index, is_unchanged, is_easier, cells]).astype(int)
    rows, sizes = np.unique(keys, axis=0, return_counts=True)
    named = collections.Counter[str]()
    for (index, unchanged, easier, *positions), size in zip(rows.tolist(), sizes, strict=True):
        name = names[index]
        if not unchanged and is_detailed:
            numbers = [
                f"{label(family.keys[column])}={_values_from(family.axis_list[column], position)}"
                for column, position in zip(columns, positions, strict=True)
            ]
            name = " ".join(numbers if name == final else [name, *numbers])
        elif not unchanged:
            name = f"{'easier' if easier else 'varied'} {name}"
        named[name] += int(size)
    return dict(named)


def _values_from(axis: Axis, position: int) -> str:
    """Names the value at a position or, on an interval, the values up to the next position."""
    labels = axis.labels(np.arange(len(axis)))
    if not isinstance(axis, Interval) or (axis.is_ordered and position == len(axis) - 1):
        return labels[position]
    first = min(position, len(axis) - 2)
    return f"{labels[first]} to {labels[first + 1]}"
