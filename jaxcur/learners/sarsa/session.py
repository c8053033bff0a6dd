"""Runs `resumable.py` for the trials of one run. It uses the CPU, even beside an accelerator."""

import dataclasses
import functools
from collections.abc import Callable, Mapping

import jax
import numpy as np

from jaxcur.domains.task import Task
from jaxcur.learners.sarsa import resumable
from jaxcur.learners.sarsa.engine import SarsaAgents, has_diverged
from jaxcur.learners.sarsa.episodes import CHANCE_SCALE
from jaxcur.learners.sarsa.resumable import AdvanceArgs, AgentState, Worlds
from jaxcur.learners.sarsa.spec import LoopSpec
from jaxcur.learners.session import (
    NO_ROWS,
    AdvanceResult,
    Episodes,
    Session,
    SessionStart,
    TrainedBatch,
)
from jaxcur.results.curves import Curve
from jaxcur.xla.arrays import Tree
from jaxcur.xla.indexing import count_up, get, put
from jaxcur.xla.kernel import OneKernel
from jaxcur.xla.named_leaves import named_leaves, with_leaves
from jaxcur.xla.padding import pad_rows

_AGENTS_IN_A_CALL, _CALL_BYTES = 10, 2**22


def _advance_all(spec: LoopSpec, worlds: Worlds, agents: AgentState, args: AdvanceArgs) -> Tree:
    def one(index: jax.Array, agents: AgentState) -> AgentState:
        own = jax.tree.map(lambda array: get(array, index), (agents, args))
        after = resumable.advance(spec, worlds, *own)
        return jax.tree.map(lambda array, value: put(array, value, index), agents, after)

    return count_up(0, len(args.seed), one, agents)


def _evaluate_all(spec: LoopSpec, worlds: Worlds, *columns: jax.Array) -> Tree:
    def one(index: jax.Array, results: Tree) -> Tree:
        own = resumable.evaluate(spec, worlds, *(get(column, index) for column in columns))
        return jax.tree.map(lambda array, value: put(array, value, index), results, own)

    zeros = tuple(jax.numpy.zeros(len(columns[0]), kind) for kind in (np.float32, np.uint32))
    return count_up(0, len(columns[0]), one, zeros)


@functools.lru_cache(maxsize=256)
def _compiled(function: Callable[..., Tree], spec: LoopSpec) -> Callable[..., Tree]:
    if function is resumable.first_state:
        return jax.jit(jax.vmap(functools.partial(function, spec), (None, 0)))
    return OneKernel(functools.partial(function, spec))


class SarsaSession(Session):
    """Takes the agents as they enter the stage.

    `worlds` is a function of some tasks, whether they are the stage's own, and whether they are to
    be evaluated.
    """

    def __init__(
        self,
        start: SessionStart,
        agents: SarsaAgents,
        spec: LoopSpec,
        epsilon: float,
        worlds: Callable[[tuple[Task, ...], bool, bool], Worlds],
    ) -> None:
        super().__init__(start)
        self._entering, self._spec, self._epsilon, self._make_worlds = agents, spec, epsilon, worlds
        self._worlds = worlds(start.plan.tasks, True, False)
        weights = np.concatenate(agents.weights)
        # A power of four, so that few sizes are compiled.
        weights = pad_rows(weights, 4 ** -(-(max(len(weights), 512) - 1).bit_length() // 2))
        fits = _AGENTS_IN_A_CALL * 2 * weights[:, 0].nbytes <= _CALL_BYTES
        self._width = _AGENTS_IN_A_CALL if fits else 1
        first = _compiled(resumable.first_state, spec)
        self._states = [first(self._worlds, x) for x in self._calls(weights.swapaxes(0, 1))]

    def _calls(self, array: np.ndarray) -> np.ndarray:
        """Returns [calls, agents, ...]. Agents that only pad a call are given nothing to do."""
        padded = pad_rows(array, -(-len(array) // self._width) * self._width)
        return padded.reshape(-1, self._width, *array.shape[1:])

    def _gathered(self, field: Callable[[AgentState], Tree]) -> np.ndarray:
        parts = [np.asarray(field(state)) for state in self._states]
        return np.concatenate(parts)[: len(self.start.seeds)]

    def _counts(self) -> tuple[np.ndarray, np.ndarray]:
        steps, episodes = self._gathered(lambda s: s.steps), self._gathered(lambda s: s.episodes)
        return steps.astype(np.int64), episodes.astype(np.int64)

    def advance(self, steps: np.ndarray, episodes: np.ndarray) -> AdvanceResult:
        if not (capacity := self._spec.logged_episodes):
            self._train(steps, episodes)
            return AdvanceResult(*self._counts(), None)
        rows, (taken, ended) = [[NO_ROWS] for _ in steps], self._counts()
        while ((taken < steps) & (ended < episodes)).any():
            self._train(steps, np.minimum(episodes, ended + capacity))
            logs, before, (taken, ended) = self._gathered(lambda s: s.log), ended, self._counts()
            for own, log, first, stop in zip(rows, logs, before, ended, strict=True):
                own.append(log[np.arange(first, stop) % capacity])
        return AdvanceResult(taken, ended, [Episodes.from_rows(np.concatenate(r)) for r in rows])

    def _train(self, steps: np.ndarray, episodes: np.ndarray) -> None:
        args = AdvanceArgs(
            seed=self.start.seeds,
            steps=steps.astype(np.uint32),
            episodes=episodes.astype(np.uint32),
            task_probs=np.rint(self.task_probs.cumsum(axis=1) * CHANCE_SCALE).astype(np.uint32),
            epsilon=np.full(len(steps), self._epsilon, np.float32),
            length=self.start.lengths.astype(np.float32),
            in_steps=np.full(len(steps), self.start.plan.in_steps),
        )
        calls = map(AdvanceArgs._make, zip(*map(self._calls, args), strict=True))  # type: ignore[arg-type]
        compiled = functools.partial(_compiled(_advance_all, self._spec), self._worlds)
        self._states = list(map(compiled, self._states, calls))

    def evaluate(
        self, task: Task, agents: np.ndarray, seeds: np.ndarray, episodes: int
    ) -> np.ndarray:
        count = len(self.start.seeds)
        worlds = self._make_worlds((task,), task in self.start.plan.tasks, True)
        all_seeds, repeats = np.zeros((count, 2), np.uint32), np.zeros(count, np.uint32)
        all_seeds[agents], repeats[agents] = seeds, 1 if task.transitions else episodes
        # This loop uses neither constant, so all their values can share its compilation.
        spec = dataclasses.replace(self._spec, max_steps=1, logged_episodes=0)
        compiled = functools.partial(_compiled(_evaluate_all, spec), worlds)
        weights = (state.memory[0] for state in self._states)
        results = map(compiled, weights, self._calls(all_seeds), self._calls(repeats))
        returns, steps = (np.concatenate(each)[agents] for each in zip(*results, strict=True))
        self.evaluation_steps[agents] += steps
        return returns

    def state(self) -> list[AgentState]:
        return list(self._states)

    def restore(self, state: list[AgentState]) -> None:
        self._states = list(state)

    def to_arrays(self) -> dict[str, np.ndarray]:
        return named_leaves(self.state())

    def from_arrays(self, arrays: Mapping[str, np.ndarray]) -> None:
        self.restore(with_leaves(self.state(), arrays))

    def finish(self) -> list[TrainedBatch]:
        entering, actions = self._entering, self._spec.action_count
        peaks = self._gathered(lambda s: s.peak), self._gathered(lambda s: s.largest_return)
        diverged = entering.diverged | has_diverged(*peaks)
        learned = self._gathered(lambda s: s.memory[0])[:, :, :actions, 0].swapaxes(0, 1)
        *parts, _ = np.split(learned, np.cumsum(list(map(len, entering.weights))))
        agents = SarsaAgents(entering.layers, tuple(part.copy() for part in parts), diverged)
        return [TrainedBatch([0], [agents], Curve(None, None, diverged=diverged))]
