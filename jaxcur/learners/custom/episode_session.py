"""The session of a user's learner under a teacher, which calls its `train_episodes`."""

import pickle
from collections.abc import Mapping, Sequence
from typing import Any

import cloudpickle
import numpy as np

from jaxcur.learners.custom.session import AgentMap, OneAgentSession
from jaxcur.learners.seeds import derived_seeds
from jaxcur.learners.session import AdvanceResult, AgentError, CurveFault, SessionStart
from jaxcur.tasks.buffer import Episodes, TaskBuffer
from jaxcur.teachers.scores import Episode

_EPISODES_IN_A_CALL = 16


class EpisodeSession(OneAgentSession):
    """The steps by which an episode passes a stop count towards the next call."""

    def __init__(self, each: AgentMap, start: SessionStart) -> None:
        super().__init__(each, start)
        self._longest = max(task.max_steps for task in start.plan.tasks)

    def advance(
        self, steps: np.ndarray, episodes: np.ndarray, tasks: Sequence[TaskBuffer]
    ) -> AdvanceResult:
        ended, task_probs = [], self._task_probs(tasks)
        for index, stop in enumerate(steps.tolist()):
            rows = []
            try:
                while (room := stop - self._steps[index]) > 0:
                    count = np.clip(room // self._longest, 1, _EPISODES_IN_A_CALL)
                    rows.append(self._train_once(index, count, task_probs[index]))
            except CurveFault as fault:
                raise CurveFault(str(fault), index) from None
            except Exception as error:  # The learner is the user's code.
                raise AgentError(index) from error
            ended.append(Episodes.from_rows(rows))
        return AdvanceResult(np.minimum(self._steps, steps), self._episodes.copy(), ended)

    def _train_once(self, index: int, count: int, probs: np.ndarray) -> np.ndarray:
        (seed,) = derived_seeds(self._seeds[[index]], self._episodes[[index]])
        tasks = self.start.plan.tasks
        drawn = np.random.default_rng([*seed, 2]).choice(len(tasks), count, p=probs)
        chosen = [tasks[each] for each in drawn]
        self._agents[index], given = self._each.train_episodes(self._agents[index], chosen, seed)
        rows = np.column_stack([drawn, _rows(given, count), np.full(count, np.nan)])
        # An episode counts as a step at least, or the budget might never be spent.
        self._steps[index] += int(np.maximum(rows[:, 2], 1).sum())
        self._episodes[index] += count
        return rows

    def to_arrays(self) -> dict[str, np.ndarray]:
        pickled = cloudpickle.dumps(self._each.leaving(self._agents, self.start.plan))
        counts = np.array([self._steps, self._episodes])
        return {"pickle": np.frombuffer(pickled, np.uint8), "counts": counts}

    def from_arrays(self, arrays: Mapping[str, np.ndarray]) -> None:
        self._agents = pickle.loads(arrays["pickle"].tobytes())
        self._steps, self._episodes = arrays["counts"].copy()


def _rows(given: Sequence[Any], count: int) -> np.ndarray:
    try:
        rows = np.array([Episode(*episode)[:4] for episode in given], float).reshape(-1, 4)
    except (TypeError, ValueError):
        raise CurveFault(f"gave {given!r:.60} and not a list of jaxcur.Episode") from None
    if len(rows) != count:
        raise CurveFault(f"gave {len(rows)} episodes for {count} tasks")
    if not (np.isfinite(rows[:, :2]).all() and (rows[:, 1] >= 0).all()):
        raise CurveFault("gave an episode whose return or length is not finite, or below 0 steps")
    return rows
