"""Runs `resumable.py`: in one kernel for a few agents at a time, or for all under `vmap`."""

import dataclasses
import functools
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any

import jax
import numpy as np

from jaxcur.envs.task import Task
from jaxcur.errors import NotFinite
from jaxcur.learners.curves import Curve
from jaxcur.learners.sarsa import resumable
from jaxcur.learners.sarsa.engine import SarsaAgents, has_diverged
from jaxcur.learners.sarsa.resumable import AdvanceArgs, AgentState, Worlds
from jaxcur.learners.sarsa.spec import LoopSpec
from jaxcur.learners.sarsa.step import CHANCE_SCALE
from jaxcur.learners.sarsa.transfer import Layers
from jaxcur.learners.session import AdvanceResult, Session, SessionStart, TrainedBatch
from jaxcur.tasks.buffer import Episodes, TaskBuffer
from jaxcur.xla.arrays import Tree, named_leaves, pad_rows, power_of_four, with_leaves
from jaxcur.xla.dynamic_batching import Batched
from jaxcur.xla.indexing import count_up, get, put
from jaxcur.xla.kernel import OneKernel

_AGENTS_IN_A_CALL, _CALL_BYTES = 10, 2**22
VMAPPED_RUNS = 256  # In one call, each with all its trials.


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


_IN_ONE_KERNEL = {resumable.advance: _advance_all, resumable.evaluate: _evaluate_all}


@functools.lru_cache(maxsize=256)
def _compiled(function: Callable[..., Tree], spec: LoopSpec) -> Callable[[Sequence[Tree]], Tree]:
    """Returns a function of rows, each of which has worlds and then some agents' arguments."""

    def over_agents(worlds: Worlds, *own: Tree) -> Tree:
        return jax.vmap(functools.partial(function, spec, worlds))(*own)

    if spec.vmapped:
        batched = Batched(lambda _, *row: over_agents(*row), VMAPPED_RUNS, narrows=True)
        return functools.partial(batched, None)
    kernel: Any = _IN_ONE_KERNEL.get(function)
    one = OneKernel(functools.partial(kernel, spec)) if kernel else jax.jit(over_agents)
    return lambda rows: [one(*row) for row in rows]


class SarsaSession(Session):
    """Takes each item's agents as they enter the stage, and keeps them in groups of one item.

    `worlds` is a function of an agent's layers, some tasks, whether they are the stage's own, and
    whether they are to be evaluated.
    """

    def __init__(
        self,
        start: SessionStart,
        items: Sequence[SarsaAgents],
        spec: LoopSpec,
        epsilon: float,
        worlds: Callable[[Layers, tuple[Task, ...], bool, bool], Worlds],
    ) -> None:
        super().__init__(start)
        self._entering, self._spec, self._epsilon, self._make_worlds = items, spec, epsilon, worlds
        slots = power_of_four(max(512, *(sum(map(len, agents.weights)) for agents in items)))
        weights = [pad_rows(np.concatenate(agents.weights), slots) for agents in items]
        fits = _AGENTS_IN_A_CALL * 2 * weights[0][:, 0].nbytes <= _CALL_BYTES
        self._width = len(start.seeds) if spec.vmapped else _AGENTS_IN_A_CALL if fits else 1
        self._worlds = self._worlds_of(start.plan.tasks, True, False)
        groups = self._groups(np.concatenate(weights, axis=1).swapaxes(0, 1))
        self._states = self._call(resumable.first_state, spec, self._worlds, groups)

    def _worlds_of(self, tasks: tuple[Task, ...], own_stage: bool, evaluation: bool) -> Tree:
        """Returns each group's."""
        worlds = (self._make_worlds(a.layers, tasks, own_stage, evaluation) for a in self._entering)
        return [own for own in worlds for _ in range(0, len(self.start.seeds), self._width)]

    @staticmethod
    def _call(function: Callable[..., Tree], spec: LoopSpec, *columns: Iterable[Tree]) -> Tree:
        return _compiled(function, spec)(list(zip(*columns, strict=True)))

    def _groups(self, array: np.ndarray) -> np.ndarray:
        """Returns [groups, agents, ...]. Agents that only pad a group are given nothing to do."""
        padded = pad_rows(array, -(-len(array) // self._width) * self._width)
        return padded.reshape(-1, self._width, *array.shape[1:])

    def _gathered(self, field: Callable[[AgentState], Tree]) -> np.ndarray:
        parts = [np.asarray(field(state)) for state in self._states]
        return np.concatenate(parts)[: len(self.start.lengths)]

    def _counts(self) -> tuple[np.ndarray, np.ndarray]:
        steps, episodes = self._gathered(lambda s: s.steps), self._gathered(lambda s: s.episodes)
        return steps.astype(np.int64), episodes.astype(np.int64)

    def advance(
        self, steps: np.ndarray, episodes: np.ndarray, tasks: Sequence[TaskBuffer]
    ) -> AdvanceResult:
        task_probs = self._task_probs(tasks)
        if not (capacity := self._spec.logged_episodes):
            self._train(steps, episodes, task_probs)
            return AdvanceResult(*self._counts())
        rows, (taken, ended) = [list[np.ndarray]() for _ in steps], self._counts()
        while ((taken < steps) & (ended < episodes)).any():
            self._train(steps, np.minimum(episodes, ended + capacity), task_probs)
            logs, before, (taken, ended) = self._gathered(lambda s: s.log), ended, self._counts()
            for own, log, first, stop in zip(rows, logs, before, ended, strict=True):
                own.append(log[np.arange(first, stop) % capacity])
        return AdvanceResult(taken, ended, list(map(Episodes.from_rows, rows)))

    def _train(self, steps: np.ndarray, episodes: np.ndarray, task_probs: np.ndarray) -> None:
        args = AdvanceArgs(
            seed=self.start.agent_seeds,
            steps=steps.astype(np.uint32),
            episodes=episodes.astype(np.uint32),
            task_probs=np.rint(task_probs.cumsum(axis=1) * CHANCE_SCALE).astype(np.uint32),
            epsilon=np.full(len(steps), self._epsilon, np.float32),
            length=self.start.lengths.astype(np.float32),
            in_steps=np.full(len(steps), self.start.plan.in_steps),
        )
        groups = map(AdvanceArgs._make, zip(*map(self._groups, args), strict=True))  # type: ignore[arg-type]
        self._states = self._call(resumable.advance, self._spec, self._worlds, self._states, groups)

    def evaluate(
        self, task: Task, agents: np.ndarray, seeds: np.ndarray, episodes: int
    ) -> np.ndarray:
        count = len(self.start.lengths)
        worlds = self._worlds_of((task,), task in self.start.plan.tasks, True)
        all_seeds, repeats = np.zeros((count, 2), np.uint32), np.zeros(count, np.uint32)
        all_seeds[agents], repeats[agents] = seeds, 1 if task.transitions else episodes
        # This loop uses neither constant, so all their values can share its compilation.
        spec = dataclasses.replace(self._spec, max_steps=1, logged_episodes=0)
        weights = (state.memory[0] for state in self._states)
        columns = worlds, weights, self._groups(all_seeds), self._groups(repeats)
        results = self._call(resumable.evaluate, spec, *columns)
        returns, steps = (np.concatenate(each)[agents] for each in zip(*results, strict=True))
        self.evaluation_steps[agents] += steps
        return returns

    def has_diverged(self) -> bool:
        peaks = self._gathered(lambda s: s.peak), self._gathered(lambda s: s.largest_return)
        # A reward that is not finite ruins the weights too, and is the cause to name.
        if not np.isfinite(peaks[1]).all():
            raise NotFinite("a reward is")
        return bool(has_diverged(*peaks).any())

    def to_arrays(self) -> dict[str, np.ndarray]:
        return named_leaves(self._states[0], _in_checkpoint)

    def from_arrays(self, arrays: Mapping[str, np.ndarray]) -> None:
        arrays = _for_this_device(arrays, self.to_arrays())
        self._states = [with_leaves(self._states[0], _in_checkpoint, arrays)]

    def finish(self) -> list[TrainedBatch]:
        items, actions = self._entering, self._spec.action_count
        peaks = self._gathered(lambda s: s.peak), self._gathered(lambda s: s.largest_return)
        diverged = np.concatenate([agents.diverged for agents in items]) | has_diverged(*peaks)
        learned = self._gathered(lambda s: s.memory[0])[:, :, :actions, 0].swapaxes(0, 1)
        each = np.split(learned, len(items), axis=1), np.split(diverged, len(items))
        trained = []
        for entering, weights, own in zip(items, *each, strict=True):
            *parts, _ = np.split(weights, np.cumsum(list(map(len, entering.weights))))
            trained.append(SarsaAgents(entering.layers, tuple(x.copy() for x in parts), own))
        return [TrainedBatch(range(len(items)), trained, Curve(None, None, diverged=diverged))]


def _for_this_device(
    arrays: Mapping[str, np.ndarray], own: Mapping[str, np.ndarray]
) -> Mapping[str, np.ndarray]:
    """Converts a checkpoint of one agent from a CPU's shapes to a card's, or the other way.

    They pad the agent differently, and keep its traces in rings of different sizes. So the episode
    that is under way goes on without its traces.
    """
    if all(arrays[name].shape == own[name].shape for name in ("weights", "traces.actions")):
        return arrays
    converted = {name: pad_rows(arrays[name][:1], len(own[name])) for name in own}
    converted["weights"] = np.where(np.arange(2) == 0, converted["weights"], 0)
    return converted | {n: np.zeros_like(own[n]) for n in own if n.startswith("traces.")}


def _in_checkpoint(agent: AgentState) -> Tree:
    (weights, *traces), *rest = agent
    names = "state action task epsilon time return steps episodes peak largest_return log"
    ring = dict(zip(["features", "actions", "values"], traces, strict=True))
    return {"weights": weights, "traces": ring, **dict(zip(names.split(), rest, strict=True))}
