"""One agent's teacher in the training loop, with the episodes that it has yet to be told of."""

from collections.abc import Mapping
from typing import NamedTuple

import numpy as np

from jaxcur.learners.plan import Teaching
from jaxcur.learners.session import NO_ROWS, Episodes
from jaxcur.storage.archive import within
from jaxcur.teachers.method import set_state, state_of
from jaxcur.teachers.plr import LEVEL
from jaxcur.teachers.scores import DefaultScores, Episode, own_scores, score_function
from jaxcur.teachers.teacher import Teacher


class ScoredEpisodes(NamedTuple):
    episodes: Episodes
    scores: np.ndarray


class AgentTeacher:
    """Its `task_probs` are those of the plan's tasks, as of the last update."""

    def __init__(self, teaching: Teaching, seed: np.ndarray) -> None:
        self._teaching, self._places = teaching, np.array(teaching.places)
        self._by_level, method = None, teaching.method
        if teaching.levels:  # Another teacher then chooses, and this one only keeps the history.
            axes = {"task": range(len(self._places)), LEVEL: range(teaching.levels)}
            self._by_level, method = Teacher(axes, method, seed=int(seed[0])), "none"
        self.teacher = Teacher(teaching.family, method, seed=int(seed[0]))
        self._default = DefaultScores(len(self._places), teaching.threshold)
        self._function, self._waiting = score_function(teaching.success), NO_ROWS
        self.task_probs = self._task_probs()

    def _task_probs(self) -> np.ndarray:
        if self._by_level:
            return self._by_level.probabilities()
        probs = self.teacher.probabilities()[self._teaching.family.index(self._places)]
        return probs / probs.sum()

    @property
    def scores_returns(self) -> bool:
        """Whether it has no measure of success."""
        return not (self._function or self._default.has_success)

    def add(self, ended: Episodes) -> None:
        self._waiting = np.concatenate([self._waiting, np.column_stack(ended)])

    def update(self) -> ScoredEpisodes:
        ended, self._waiting = Episodes.from_rows(self._waiting), NO_ROWS
        drawn, errors = ended.tasks, np.nan_to_num(ended.value_errors)
        ended = ended._replace(tasks=drawn // (self._teaching.levels or 1))
        scores = self._scores(ended)
        self.teacher.update_places(self._places[ended.tasks], scores, ended.lengths, errors)
        if self._by_level:
            self._by_level.update_places(
                self._by_level.family.grid[drawn], scores, ended.lengths, errors
            )
        self.task_probs = self._task_probs()
        return ScoredEpisodes(ended, scores)

    def _scores(self, ended: Episodes) -> np.ndarray:
        if not self._function:
            return self._default.scores(ended.tasks, ended.returns, ended.successes)
        tasks = self._teaching.family.tasks(self._places[ended.tasks])
        episodes = map(Episode, *(column.tolist() for column in ended[1:5]), tasks)
        return own_scores(self._function, list(episodes))

    def to_arrays(self) -> dict[str, np.ndarray]:
        own = {"waiting": self._waiting, "task_probs": self.task_probs}
        scales = {f"scores/{name}": array for name, array in state_of(self._default).items()}
        own |= (
            {f"levels/{k}": x for k, x in self._by_level.state().items()} if self._by_level else {}
        )
        return self.teacher.state() | scales | own

    def from_arrays(self, arrays: Mapping[str, np.ndarray]) -> None:
        self.teacher.restore(arrays)
        if self._by_level:
            self._by_level.restore(within("levels/", arrays))
        set_state(self._default, within("scores/", arrays))
        self._waiting, self.task_probs = arrays["waiting"], arrays["task_probs"]
