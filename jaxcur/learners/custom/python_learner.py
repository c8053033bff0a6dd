"""Lifts any Python code for one agent to the `Learner` protocol."""

import contextlib
import pickle
from collections.abc import Iterator, Sequence

import cloudpickle
import numpy as np

from jaxcur.domains.task import Task
from jaxcur.learners.custom.curve_checks import CurveFault, one_number, well_formed
from jaxcur.learners.custom.one_agent import Adapter, stack
from jaxcur.learners.plan import Plan
from jaxcur.learners.protocol import Agent, Agents, Trained, TrialError
from jaxcur.learners.session import Entry, Session


class PythonLearner(Adapter):
    """Runs any Python learner one agent at a time, in worker processes.

    `learner` has the methods of a `OneAgentLearner`, and its randomness is a NumPy `Generator`.
    Agents are kept pickled between calls, so these methods may change them in place.
    """

    @property
    def holds_gil(self) -> bool:
        return True

    def dependencies(self, task: Task) -> object:
        return self, np

    def start(self, task: Task, seeds: np.ndarray) -> list[bytes]:
        rngs = [np.random.default_rng([*seed, 0]) for seed in seeds]
        return [cloudpickle.dumps(self.learner.start(task, rng)) for rng in rngs]

    def carry(self, agents: list[bytes], task: Task) -> list[bytes]:
        return [cloudpickle.dumps(self.learner.carry(pickle.loads(a), task)) for a in agents]

    def follow(
        self,
        batch: Sequence[list[bytes]],
        task: Task,
        seeds: np.ndarray,
        plan: Plan,
    ) -> Trained:
        results, task = [], task.in_episodes(plan.episodes)
        for item, agents in enumerate(batch):
            trained, curves = [], []
            for trial, (frozen, seed) in enumerate(zip(agents, seeds, strict=True)):
                rng = np.random.default_rng([*seed, 1])
                try:
                    agent, curve = self.learner.train(
                        pickle.loads(frozen), task, rng, plan.evaluation
                    )
                    curves.append(well_formed(curve, plan, ()))
                except Exception as error:
                    raise TrialError(item, trial) from error
                trained.append(cloudpickle.dumps(agent) if plan.keep_agents else b"")
            results.append((trained, stack(curves)))
        return results

    def own_session(self, entry: Entry) -> Session:
        return _PythonSession(self, entry)


class _PythonSession(Session):
    def __init__(self, adapter: PythonLearner, entry: Entry) -> None:
        self._learner, (self._task,), (past,) = adapter.learner, entry.plan.tasks, entry.batch
        own = self._task
        self._tasks = [own.in_steps(max(1, int(length))) for length in entry.lengths]
        entering = adapter.carry(past, own) if past else adapter.start(own, entry.seeds)
        self._agents: list[Agent] = list(map(pickle.loads, entering))
        self._rngs = [np.random.default_rng([*seed, 1]) for seed in entry.seeds]
        self._steps, self._go_on = np.zeros(len(entry.seeds), np.int64), entry.plan.keep_agents

    def advance(self, steps: np.ndarray, episodes: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        for lane in np.flatnonzero(steps > self._steps).tolist():
            arguments = self._tasks[lane], self._rngs[lane], int(steps[lane] - self._steps[lane])
            with _in_trial(lane):
                self._agents[lane] = self._learner.advance(self._agents[lane], *arguments)
                if self._agents[lane] is None:
                    raise CurveFault("gave None from advance, and not the agent")
        self._steps = steps.copy()
        return steps, np.zeros_like(steps)

    def evaluate(
        self, task: Task, lanes: np.ndarray, seeds: np.ndarray, episodes: int
    ) -> np.ndarray:
        returns = []
        for lane, seed in zip(lanes, seeds, strict=True):
            with _in_trial(lane):
                agent = pickle.loads(cloudpickle.dumps(self._agents[lane]))
                agent = agent if task is self._task else self._learner.carry(agent, task)
                given = self._learner.evaluate(agent, task, np.random.default_rng(seed), episodes)
                returns.append(one_number(given))
        return np.array(returns)

    def finish(self) -> tuple[list[Agents], np.ndarray]:
        frozen = [cloudpickle.dumps(agent) if self._go_on else b"" for agent in self._agents]
        return [frozen], np.zeros(len(frozen), bool)


@contextlib.contextmanager
def _in_trial(trial: int) -> Iterator[None]:
    try:
        yield
    except Exception as error:
        raise TrialError(0, trial) from error
