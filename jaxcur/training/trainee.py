"""One agent of a run, with the teacher that picks its tasks."""

import math
from collections.abc import Callable
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from jaxcur.errors import NotFinite
from jaxcur.learners.session import NEVER, Session
from jaxcur.storage.archive import Arrays, prefixed, within
from jaxcur.storage.teacher import saved_as, set_state, state_of
from jaxcur.tasks.buffer import Episodes, TaskBuffer
from jaxcur.tasks.family import Family
from jaxcur.teachers.sampler import SamplerSettings, TaskSampler
from jaxcur.training.race import Standing
from jaxcur.training.task_counts import episodes_by_task

if TYPE_CHECKING:
    from jaxcur.exploration.exploration import Exploration


class Practice(NamedTuple):
    """The training episodes between two updates of the teacher, and their scores."""

    episodes: Episodes
    scores: np.ndarray


class Trainee:
    """Proposes tasks, lets the agent learn, and tells the teacher.

    Args:
      teaching: The teacher's settings.
      seed: The seed of the teacher's random choices.
      new_session: Makes an untrained agent, whose first episodes are drawn from a buffer.

    Attributes:
      learned: Its steps of learning.
      next_update: The steps of learning at which its teacher learns next.
      evaluated_at: `standing.steps` at its last evaluation.
      exploration: The search for solutions that this agent guides and imitates, or None.
    """

    file_names = saved_as("learned next_update evaluated_at standing")

    def __init__(
        self, teaching: SamplerSettings, seed: int, new_session: Callable[[TaskBuffer], Session]
    ) -> None:
        self.teaching, self.teacher = teaching, TaskSampler(teaching, seed)
        self.session = new_session(self.teacher.buffer)
        self.learned, self.next_update, self.evaluated_at = 0, teaching.every, -1
        self.exploration: Exploration | None = None
        self._family, self._is_plain = teaching.listing.family, teaching.method == "none"
        goal = teaching.threshold if self._is_plain else _reach_to_aim_for(self._family)
        self.standing = Standing(teaching.every, goal)

    def learn(self, steps: int) -> Practice | None:
        """Learns for so many steps. If they complete an interval, returns its episodes."""
        # Propose: each episode that begins from now on takes its task from this buffer.
        tasks = [self.teacher.buffer]

        # Act and learn.
        stop = np.array([self.learned + steps])
        (learned,), _, (ended,) = self.session.advance(stop, np.array([NEVER]), tasks)
        self.standing.steps += int(learned) - self.learned
        self.learned = int(learned)
        self.check_numbers(ended.returns)

        # Tell the teacher how each episode went.
        self.teacher.tell(ended)
        in_target = self.teacher.in_target(ended.tasks)
        self.standing.tell(ended.returns[in_target], ended.lengths[in_target])
        if self.exploration:
            self.exploration.tell(ended)
        if self.learned < self.next_update:
            return None
        self.next_update += self.teaching.every
        practice = Practice(*self.teacher.update())
        if len(practice.scores):
            self.standing.training.add(self.standing.steps, self._progress(practice))
            if self.teacher.knows_wins:
                self.standing.wins = float(np.mean(practice.scores >= 1))
        return practice

    def _progress(self, practice: Practice) -> float:
        """A teacher keeps the score near a half, so gains show in the tasks' difficulty."""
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
        (episodes, scores), (losses,) = practice, self.session.losses
        names = [task.name for task in self.session.start.plan.tasks]
        return {
            "episodes": len(scores),
            "return": float(episodes.returns.mean()) if len(scores) else math.nan,
            "score": float(scores.mean()) if len(scores) else math.nan,
            **losses,
            "tasks": episodes_by_task(self.teaching.listing, names, final, episodes.tasks),
        }

    def to_arrays(self) -> dict[str, np.ndarray]:
        """Returns the teacher's and the agent's state. The `Team` saves any exploration."""
        return (
            prefixed("teacher/", self.teacher.to_arrays())
            | prefixed("learner/", self.session.to_arrays())
            | prefixed("progress/", state_of(self))
        )

    def from_arrays(self, arrays: Arrays) -> None:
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
