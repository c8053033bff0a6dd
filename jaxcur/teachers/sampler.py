"""A teacher as a training loop sees it: it hands out a buffer of tasks, and hears of episodes."""

from typing import NamedTuple

import numpy as np

from jaxcur.storage.archive import Arrays, prefixed, within
from jaxcur.storage.teacher import set_state, state_of
from jaxcur.tasks.buffer import EPISODE_COLUMNS, Episodes, Listing, TaskBuffer, TaskValue
from jaxcur.tasks.family import Family
from jaxcur.tasks.target import reaches
from jaxcur.teachers.history import History
from jaxcur.teachers.method import LEVEL_AXES, MakeMethod
from jaxcur.teachers.scores import DefaultScores, Episode, ScoreFunction, own_scores, score_function
from jaxcur.teachers.teaching import Teaching

_BUFFER = 512  # The tasks that are drawn for one interval, where they are not all listed.
_MOST_SCALES = 1024


class SamplerSettings(NamedTuple):
    """All that a `TaskSampler` is made from, but for its seed."""

    listing: Listing
    method: str | MakeMethod
    every: int  # The steps between the teacher's updates.
    success: str | ScoreFunction | None  # As under `[metrics]`.
    threshold: float  # The target's threshold, or NaN.
    own_thresholds: tuple[float, ...]  # Each listed task's own threshold, or NaN.
    levels: int = 0  # If the method chooses single levels too, how many each task has.


class TaskSampler:
    """Hands a learner a buffer of tasks, scores the learner's episodes, and teaches from them.

    Attributes:
      buffer: The tasks to draw from. It changes only in `update`, so it does not depend on when
        `tell` is called.
    """

    def __init__(self, settings: SamplerSettings, seed: int) -> None:
        self._settings = settings
        self._listing = settings.listing
        self._places = np.array(self._listing.places)
        family = self._listing.family
        method = settings.method
        self._by_level = None
        if settings.levels:  # Another teacher then chooses, and this one only keeps the history.
            task, level = LEVEL_AXES
            axes = {task: range(len(self._places)), level: range(settings.levels)}
            self._by_level = Teaching(Family(axes), method, seed)
            method = "none"
        self._teaching = Teaching(family, method, seed)
        # Ranges may change what a task pays, so their points have scales of their own.
        is_gridded = family.target.is_one_task and family.size <= _MOST_SCALES
        self._scales_by_point = bool(self._listing.parameters) and is_gridded
        scales = family.size if self._scales_by_point else len(self._places)
        self._default = DefaultScores(scales, settings.threshold)
        self._function = score_function(settings.success)
        # The places of the buffer's tasks, where those are not listed.
        self._drawn = np.empty((0, len(family.shape) if self._listing.parameters else 0))
        # For each episode since the last update, a row of `Episodes` and then any place.
        self._waiting = np.empty((0, EPISODE_COLUMNS + self._drawn.shape[1]))
        self.buffer = self._proposed()

    def _proposed(self) -> TaskBuffer:
        """Returns a new buffer, from the teacher's current choices."""
        if self._by_level:
            return TaskBuffer.listing(self._by_level.probabilities(), self._settings.levels)
        if self._listing.parameters:
            return self._holding(self._teaching.propose_places(_BUFFER))
        if len(self._places) == 1:  # The family itself may be too large to list.
            return TaskBuffer.listing(np.ones(1))
        probs = self._teaching.probabilities()[self._listing.family.index(self._places)]
        return TaskBuffer.listing(probs / probs.sum())

    def _holding(self, places: np.ndarray) -> TaskBuffer:
        """Returns a buffer with these [count, axes] places, all equally likely."""
        self._drawn = places
        return TaskBuffer(self._listing.task_values(places), np.full(len(places), 1 / len(places)))

    @property
    def history(self) -> History:
        """A copy of what the teacher has learned from, up to the last `update`."""
        return self._teaching.history()

    @property
    def scores_returns(self) -> bool:
        """Whether scores are only rescaled returns, for lack of a measure of success."""
        return not (self._function or self._default.has_success)

    @property
    def knows_wins(self) -> bool:
        """Whether a high score in the target means that the target is won."""
        return bool(self._function) or self._default.knows_wins

    @property
    def counts_successes(self) -> bool:
        """Whether the scores are now the environment's own reports of success."""
        return not self._function and self._default.has_success

    def places_of(self, tasks: TaskValue) -> np.ndarray:
        """Returns the [count, axes] places of tasks in the family."""
        return self._places[tasks.index] if tasks.place is None else tasks.place

    def in_target(self, tasks: TaskValue) -> np.ndarray:
        """Returns whether each task is in the target."""
        return self._listing.family.target.holds(self.places_of(tasks))

    def draw_task(self, rng: np.random.Generator, *, of_target: bool) -> TaskValue:
        """Draws one task, from the target if `of_target`, and otherwise from the buffer."""
        if of_target:
            tasks = self._listing.task_values(self._listing.family.target.draw(1, rng))
            slot = 0
        else:
            tasks, probs = self.buffer
            slot = rng.choice(len(probs), p=probs / probs.sum())
        numbers = tasks.parameters and {key: x[slot] for key, x in tasks.parameters.items()}
        place = None if tasks.place is None else tasks.place[slot]
        return TaskValue(tasks.index[slot], parameters=numbers, place=place)

    def wins(self, ended: Episodes) -> np.ndarray:
        """Says which episodes have met their goal, and learns nothing from them."""
        if self._function:
            return self._scores(ended, self.places_of(ended.tasks)) >= 1
        if self._default.has_success or not np.isnan(ended.successes).all():
            return ended.successes > 0
        thresholds = np.array(self._settings.own_thresholds)[ended.tasks.index]
        return np.asarray(reaches(ended.returns, np.fmin(thresholds, self._settings.threshold)))

    def tell(self, ended: Episodes) -> None:
        """Keeps episodes that have ended until the next `update`."""
        index = ended.tasks.index
        level = ended.tasks.level
        place = ended.tasks.place
        slots = index if level is None else index * self._settings.levels + level
        columns = [slots, *ended[1:]]
        if place is not None:
            columns.append(place)
        if len(slots):
            self._waiting = np.concatenate([self._waiting, np.column_stack(columns)])

    def update(self) -> tuple[Episodes, np.ndarray]:
        """Learns from the episodes since the last update, and returns them with their scores."""
        rows, places = np.hsplit(self._waiting, [EPISODE_COLUMNS])
        self._waiting = self._waiting[:0]
        ended = Episodes.from_rows([rows])
        slots = ended.tasks.index
        errors = np.nan_to_num(ended.value_errors)
        if self._listing.parameters:
            ended = ended._replace(tasks=TaskValue(slots, place=places))
        else:
            index = self.buffer.tasks.index[slots]
            ended = ended._replace(tasks=TaskValue(index))
            places = self._places[index]
        scores = self._scores(ended, places)
        self._teaching.add_batch(places, scores, ended.lengths, errors)
        if by_level := self._by_level:
            by_level.add_batch(by_level.family.grid[slots], scores, ended.lengths, errors)
        self.buffer = self._proposed()
        return ended, scores

    def _scores(self, ended: Episodes, places: np.ndarray) -> np.ndarray:
        family = self._listing.family
        if not self._function:
            index = ended.tasks.index
            thresholds = np.array(self._settings.own_thresholds)
            in_target = family.target.holds(places)
            scales = family.index(places) if self._scales_by_point else index
            return self._default.scores(
                scales, in_target, ended.returns, ended.successes, thresholds[index]
            )
        episodes = map(Episode, *(column.tolist() for column in ended[1:5]), family.tasks(places))
        return own_scores(self._function, list(episodes))

    def to_arrays(self) -> dict[str, np.ndarray]:
        """Returns the whole state, for a checkpoint."""
        return {
            **self._teaching.state(),
            **prefixed("levels/", self._by_level.state() if self._by_level else {}),
            **prefixed("scores/", state_of(self._default)),
            "waiting": self._waiting,
            "task_probs": self.buffer.probs,
            **({"task_places": self._drawn} if self._listing.parameters else {}),
        }

    def from_arrays(self, arrays: Arrays) -> None:
        """Restores the result of `to_arrays`."""
        self._teaching.restore(arrays)
        if self._by_level:
            self._by_level.restore(within("levels/", arrays))
        set_state(self._default, within("scores/", arrays))
        self._waiting = arrays["waiting"]
        if self._listing.parameters:
            self.buffer = self._holding(arrays["task_places"])
        else:
            self.buffer = self.buffer._replace(probs=arrays["task_probs"])
