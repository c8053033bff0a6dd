"""The session of Stable-Baselines3: one model for each trial of one run."""

import contextlib
import pickle
from collections.abc import Sequence

import cloudpickle
import numpy as np

from jaxcur.envs.task import Task
from jaxcur.learners.sb3.model import Model, ModelSpec
from jaxcur.learners.session import AdvanceResult, AgentError, Session, SessionStart, TrainedBatch
from jaxcur.storage.archive import Arrays
from jaxcur.tasks.buffer import Episodes, TaskBuffer


class Sb3Session(Session):
    def __init__(self, spec: ModelSpec, start: SessionStart) -> None:
        super().__init__(start)
        (parent,) = start.parents
        past = parent.agents if parent else [None] * len(start.seeds)
        rows = zip(start.seeds, np.maximum(start.lengths, 1).tolist(), past, strict=True)
        self._models = [Model(spec, start.plan.tasks, *row) for row in rows]

    def advance(
        self, steps: np.ndarray, episodes: np.ndarray, tasks: Sequence[TaskBuffer]
    ) -> AdvanceResult:
        ended, task_probs = [], self._task_probs(tasks)
        for index, model in enumerate(self._models):
            rows: list[tuple[float, ...]] = []
            for env in model.envs:
                env.task_probs, env.ended = task_probs[index], rows
            try:
                model.learn_until(int(steps[index]))
            except Exception as error:  # The environment is the user's code.
                raise AgentError(index) from error
            ended.append(Episodes.from_rows([rows]))
            self.losses[index] = model.losses()
        return AdvanceResult(steps, np.zeros_like(steps), ended)

    def evaluate(
        self, task: Task, agents: np.ndarray, seeds: np.ndarray, episodes: int
    ) -> np.ndarray:
        pairs = zip(agents, seeds, strict=True)
        returns = []
        for index, seed in pairs:
            try:
                returns.append(self._models[index].evaluate(task, seed, episodes))
            except Exception as error:  # The environment is the user's code.
                raise AgentError(int(index)) from error
            self.evaluation_steps[index] = self._models[index].evaluation_steps
        return np.array(returns)

    def episode_returns(self, task: Task, seed: np.ndarray, episodes: int) -> np.ndarray:
        returns = self._models[0].episode_returns(task, seed, episodes)
        self.evaluation_steps[0] = self._models[0].evaluation_steps
        return returns

    def has_diverged(self) -> bool:
        return self._models[0].diverged

    def agent_arrays(self) -> dict[str, np.ndarray]:
        return self._pickled("optimizer")

    def to_arrays(self) -> dict[str, np.ndarray]:
        return self._pickled("replay")

    def _pickled(self, carry: str) -> dict[str, np.ndarray]:
        pickled = cloudpickle.dumps([model.state(carry) for model in self._models])
        return {"pickle": np.frombuffer(pickled, np.uint8)}

    def from_arrays(self, arrays: Arrays) -> None:
        for model, own in zip(self._models, pickle.loads(arrays["pickle"].tobytes()), strict=True):
            model.restore(own)

    def finish(self) -> list[TrainedBatch]:
        with contextlib.ExitStack() as stack:
            agents = [stack.enter_context(model).agent() for model in self._models]
        return self._one_batch(agents, np.array([model.diverged for model in self._models]))
