"""A teacher as a training loop sees it: it hands out a buffer of tasks, and hears of episodes."""

from typing import NamedTuple

import numpy as np

from jaxcur.storage.archive import Arrays, prefixed, within
from jaxcur.storage.teacher import set_state, state_of
from jaxcur.tasks.buffer import NO_ROWS, Episodes, TaskBuffer
from jaxcur.tasks.family import Family
from jaxcur.teachers.kinds import MakeMethod
from jaxcur.teachers.method import LEVEL
from jaxcur.teachers.scores import DefaultScores, Episode, ScoreFunction, own_scores, score_function
from jaxcur.teachers.teacher import Teacher


class SamplerSettings(NamedTuple):
    family: Family
    places: tuple[tuple[int, ...], ...]  # Of the learner's listed tasks.
    method: str | MakeMethod
    every: int  # The steps between the teacher's updates.
    success: str | ScoreFunction | None  # As under `[metrics]`.
    threshold: float  # Of the target, or NaN.
    own_thresholds: tuple[float, ...]  # Of the listed tasks, where they come with one, or NaN.
    levels: int = 0  # If the method chooses single levels too, how many each task has.


class TaskSampler:
    """Its `buffer` changes only in `update`, so it does not depend on when episodes are told."""

    def __init__(self, settings: SamplerSettings, seed: int) -> None:
        self._settings, self._places = settings, np.array(settings.places)
        self._by_level, method = None, settings.method
        if settings.levels:  # Another teacher then chooses, and this one only keeps the history.
            axes = {"task": range(len(self._places)), LEVEL: range(settings.levels)}
            self._by_level, method = Teacher(axes, method, seed=seed), "none"
        self.teacher = Teacher(settings.family, method, seed=seed)
        self._default = DefaultScores(len(self._places), settings.threshold)
        self._function, self._waiting = score_function(settings.success), NO_ROWS
        self.buffer = self._proposed()

    def _proposed(self) -> TaskBuffer:
        if self._by_level:
            return TaskBuffer.listing(self._by_level.probabilities(), self._settings.levels)
        probs = self.teacher.probabilities()[self._settings.family.index(self._places)]
        return TaskBuffer.listing(probs / probs.sum())

    @property
    def scores_returns(self) -> bool:
        """Whether it has no measure of success."""
        return not (self._function or self._default.has_success)

    @property
    def knows_wins(self) -> bool:
        return bool(self._function) or self._default.knows_wins

    def tell(self, ended: Episodes) -> None:
        index, level, *_ = ended.tasks
        slots = index if level is None else index * self._settings.levels + level
        self._waiting = np.concatenate([self._waiting, np.column_stack([slots, *ended[1:]])])

    def update(self) -> tuple[Episodes, np.ndarray]:
        """Learns from the episodes since the last update, and returns them with their scores."""
        ended, self._waiting = Episodes.from_rows([self._waiting]), NO_ROWS
        slots, errors = ended.tasks.index, np.nan_to_num(ended.value_errors)
        ended = ended._replace(tasks=ended.tasks._replace(index=self.buffer.tasks.index[slots]))
        places = self._places[ended.tasks.index]
        scores = self._scores(ended, places)
        self.teacher.update_places(places, scores, ended.lengths, errors)
        if by_level := self._by_level:
            by_level.update_places(by_level.family.grid[slots], scores, ended.lengths, errors)
        self.buffer = self._proposed()
        return ended, scores

    def _scores(self, ended: Episodes, places: np.ndarray) -> np.ndarray:
        family = self._settings.family
        if not self._function:
            index, own = ended.tasks.index, np.array(self._settings.own_thresholds)
            in_target = family.target.holds(places)
            return self._default.scores(
                index, in_target, ended.returns, ended.successes, own[index]
            )
        episodes = map(Episode, *(column.tolist() for column in ended[1:5]), family.tasks(places))
        return own_scores(self._function, list(episodes))

    def to_arrays(self) -> dict[str, np.ndarray]:
        return {
            **self.teacher.state(),
            **prefixed("levels/", self._by_level.state() if self._by_level else {}),
            **prefixed("scores/", state_of(self._default)),
            "waiting": self._waiting,
            "task_probs": self.buffer.probs,
        }

    def from_arrays(self, arrays: Arrays) -> None:
        self.teacher.restore(arrays)
        if self._by_level:
            self._by_level.restore(within("levels/", arrays))
        set_state(self._default, within("scores/", arrays))
        self._waiting, self.buffer = (
            arrays["waiting"],
            self.buffer._replace(probs=arrays["task_probs"]),
        )
