"""Sarsa(λ)'s session, which runs resumable.py for a batch of agents.

The agents are kept in *chunks*, each with some trials of one item. On a CPU, each chunk is a call
of one kernel. Under `vmap`, a chunk has all of an item's trials, and all chunks share a call.
"""

import dataclasses
import functools
from collections.abc import Callable, Iterable, Mapping, Sequence

import jax
import jax.numpy as jnp
import numpy as np

from jaxcur.envs.task import Task
from jaxcur.errors import NotFinite
from jaxcur.learners.curves import Curve
from jaxcur.learners.sarsa import resumable
from jaxcur.learners.sarsa.episodes import has_diverged
from jaxcur.learners.sarsa.resumable import AdvanceArgs, AgentState, Worlds
from jaxcur.learners.sarsa.settings import LoopSpec
from jaxcur.learners.sarsa.step import CHANCE_SCALE
from jaxcur.learners.sarsa.task_set import TaskSet
from jaxcur.learners.sarsa.transfer import SarsaAgents
from jaxcur.learners.session import AdvanceResult, Session, SessionStart, TrainedBatch
from jaxcur.tasks.buffer import Episodes, TaskBuffer
from jaxcur.xla.arrays import Tree, named_leaves, pad_rows, power_of_four, with_leaves
from jaxcur.xla.dynamic_batching import Batched
from jaxcur.xla.indexing import count_up, get, put
from jaxcur.xla.kernel import OneKernel

# On a CPU a chunk has this many agents if their weights fit in so many bytes, and else one agent.
_CHUNK_AGENTS = 10
_CHUNK_BYTES = 2**22
VMAPPED_RUNS = 256  # In one call, each with all its trials.


class SarsaSession(Session):
    """A batch of Sarsa(λ) agents in the middle of a stage. `Session` describes the methods."""

    def __init__(self, start: SessionStart, task_set: TaskSet, *, vmapped: bool) -> None:
        super().__init__(start)
        self._task_set = task_set
        trials = len(start.seeds)
        owners = task_set.layer_owners(start.plan)
        untrained = SarsaAgents.without_layers(trials)
        self._items = [
            task_set.entering(parent.agents if parent else untrained, owners)
            for parent in start.parents
        ]
        self._spec = task_set.session_spec(start.plan, vmapped=vmapped)

        slots = power_of_four(max(512, *(sum(map(len, item.weights)) for item in self._items)))
        weights = [pad_rows(np.concatenate(item.weights), slots) for item in self._items]
        # An agent has a base and a trace for each weight.
        agent_bytes = 2 * weights[0][:, 0].nbytes
        if vmapped:
            self._chunk_size = trials
        elif _CHUNK_AGENTS * agent_bytes <= _CHUNK_BYTES:
            self._chunk_size = _CHUNK_AGENTS
        else:
            self._chunk_size = 1

        self._worlds = self._worlds_of(start.plan.tasks, in_stage=True, evaluation=False)
        chunks = self._in_chunks(np.concatenate(weights, axis=1).swapaxes(0, 1))
        self._states: list[AgentState] = _for_each_chunk(
            resumable.first_state, self._spec, self._worlds, chunks
        )

    def _worlds_of(
        self, tasks: tuple[Task, ...], *, in_stage: bool, evaluation: bool
    ) -> list[Worlds]:
        """Returns the worlds of each chunk. The arguments are those of `TaskSet.worlds`."""
        chunks_per_item = -(-len(self.start.seeds) // self._chunk_size)
        worlds = []
        for item in self._items:
            of_item = self._task_set.worlds(
                item.layers,
                tasks,
                vmapped=self._spec.vmapped,
                in_stage=in_stage,
                evaluation=evaluation,
            )
            worlds += [of_item] * chunks_per_item
        return worlds

    def _in_chunks(self, array: np.ndarray) -> np.ndarray:
        """Turns [agents, ...] into [chunks, chunk size, ...]. Zeros give padding nothing to do."""
        padded = pad_rows(array, -(-len(array) // self._chunk_size) * self._chunk_size)
        return padded.reshape(-1, self._chunk_size, *array.shape[1:])

    def _gathered(self, field: Callable[[AgentState], jax.Array | None]) -> np.ndarray:
        """Returns one field of all agents' states, as [agents, ...]."""
        parts = [np.asarray(field(state)) for state in self._states]
        return np.concatenate(parts)[: len(self.start.lengths)]

    def _counts(self) -> tuple[np.ndarray, np.ndarray]:
        """Returns each agent's steps, and the number of its episodes that have ended."""
        steps = self._gathered(lambda state: state.steps)
        episodes = self._gathered(lambda state: state.episodes)
        return steps.astype(np.int64), episodes.astype(np.int64)

    def advance(
        self, steps: np.ndarray, episodes: np.ndarray, tasks: Sequence[TaskBuffer]
    ) -> AdvanceResult:
        task_probs = self._task_probs(tasks)
        capacity = self._spec.logged_episodes
        if not capacity:
            self._train(steps, episodes, task_probs)
            return AdvanceResult(*self._counts())
        # An agent stops whenever its log is full, so that no row is overwritten unread.
        rows_by_agent: list[list[np.ndarray]] = [[] for _ in steps]
        taken, ended = self._counts()
        while ((taken < steps) & (ended < episodes)).any():
            ended_before = ended
            self._train(steps, np.minimum(episodes, ended + capacity), task_probs)
            taken, ended = self._counts()
            logs = self._gathered(lambda state: state.log)
            for rows, log, first, stop in zip(
                rows_by_agent, logs, ended_before, ended, strict=True
            ):
                rows.append(log[np.arange(first, stop) % capacity])
        return AdvanceResult(taken, ended, [Episodes.from_rows(rows) for rows in rows_by_agent])

    def _train(self, steps: np.ndarray, episodes: np.ndarray, task_probs: np.ndarray) -> None:
        args = AdvanceArgs(
            seed=self.start.agent_seeds,
            steps=steps.astype(np.uint32),
            episodes=episodes.astype(np.uint32),
            task_probs=np.rint(task_probs.cumsum(axis=1) * CHANCE_SCALE).astype(np.uint32),
            epsilon=np.full(len(steps), self._task_set.settings.epsilon, np.float32),
            length=self.start.lengths.astype(np.float32),
            in_steps=np.full(len(steps), self.start.plan.in_steps),
        )
        fields = [self._in_chunks(np.asarray(field)) for field in args]
        chunks = [AdvanceArgs(*of_chunk) for of_chunk in zip(*fields, strict=True)]
        self._states = _for_each_chunk(
            resumable.advance, self._spec, self._worlds, self._states, chunks
        )

    def evaluate(
        self, task: Task, agents: np.ndarray, seeds: np.ndarray, episodes: int
    ) -> np.ndarray:
        # All agents take part in the call, and those that were not asked for play no episodes.
        all_seeds = np.zeros((len(self.start.lengths), 2), np.uint32)
        all_seeds[agents] = seeds
        repeats = np.zeros(len(self.start.lengths), np.uint32)
        repeats[agents] = 1 if task.transitions else episodes
        results = _for_each_chunk(
            resumable.evaluate,
            # This loop uses neither constant, so all their values can share its compilation.
            dataclasses.replace(self._spec, max_steps=1, logged_episodes=0),
            self._worlds_of((task,), in_stage=task in self.start.plan.tasks, evaluation=True),
            [state.memory.weights for state in self._states],
            self._in_chunks(all_seeds),
            self._in_chunks(repeats),
        )
        returns, steps = (np.concatenate(parts)[agents] for parts in zip(*results, strict=True))
        self.evaluation_steps[agents] += steps
        return returns

    def _peaks(self) -> tuple[np.ndarray, np.ndarray]:
        """Returns each agent's largest gain and largest return, for `has_diverged`."""
        peak = self._gathered(lambda state: state.peak)
        return peak, self._gathered(lambda state: state.largest_return)

    def has_diverged(self) -> bool:
        peak, largest_return = self._peaks()
        # A reward that is not finite ruins the weights too, and is the cause to name.
        if not np.isfinite(largest_return).all():
            raise NotFinite("a reward is")
        return bool(has_diverged(peak, largest_return).any())

    def to_arrays(self) -> dict[str, np.ndarray]:
        return named_leaves(self._states[0], _checkpoint_layout)

    def from_arrays(self, arrays: Mapping[str, np.ndarray]) -> None:
        arrays = _in_shapes_of(arrays, self.to_arrays())
        self._states = [with_leaves(self._states[0], _checkpoint_layout, arrays)]

    def finish(self) -> list[TrainedBatch]:
        items = self._items
        diverged = np.concatenate([item.diverged for item in items]) | has_diverged(*self._peaks())
        memories = self._gathered(lambda state: state.memory.weights)
        bases = memories[:, :, : self._spec.action_count, 0].swapaxes(0, 1)  # [slots, agents, A]
        trained = []
        for item, item_bases, item_diverged in zip(
            items, np.split(bases, len(items), axis=1), np.split(diverged, len(items)), strict=True
        ):
            layer_ends = np.cumsum([len(weights) for weights in item.weights])
            *layers, _padding = np.split(item_bases, layer_ends)
            weights = tuple(layer.copy() for layer in layers)
            trained.append(SarsaAgents(item.layers, weights, item_diverged))
        return [TrainedBatch(range(len(items)), trained, Curve(None, None, diverged=diverged))]


def _for_each_chunk(
    function: Callable[..., Tree], spec: LoopSpec, worlds: Sequence[Worlds], *others: Iterable[Tree]
) -> list[Tree]:
    """Calls a function of resumable.py for every agent.

    Args:
      function: It takes `spec`, some worlds, and one agent's other arguments.
      spec: The loop's constants.
      worlds: The worlds of each chunk.
      *others: For each other argument, its value in each chunk, with a first axis of agents.

    Returns:
      The result for each chunk, with a first axis of agents.
    """
    return _compiled(function, spec)(list(zip(worlds, *others, strict=True)))


@functools.lru_cache(maxsize=256)
def _compiled(function: Callable[..., Tree], spec: LoopSpec) -> Callable[[Sequence[Tree]], Tree]:
    """Returns a function that takes a list with each chunk's arguments."""

    def over_agents(worlds: Worlds, *others: Tree) -> Tree:
        return jax.vmap(functools.partial(function, spec, worlds))(*others)

    if spec.vmapped:
        batched = Batched(lambda _, *chunk: over_agents(*chunk), VMAPPED_RUNS, narrows=True)
        return functools.partial(batched, None)
    for_one_chunk: Callable[..., Tree]
    if function is resumable.advance:
        for_one_chunk = OneKernel(functools.partial(_advance_in_turn, spec))
    elif function is resumable.evaluate:
        for_one_chunk = OneKernel(functools.partial(_evaluate_in_turn, spec))
    else:
        for_one_chunk = jax.jit(over_agents)
    return lambda chunks: [for_one_chunk(*chunk) for chunk in chunks]


def _advance_in_turn(
    spec: LoopSpec, worlds: Worlds, agents: AgentState, args: AdvanceArgs
) -> AgentState:
    def advance_one(index: jax.Array, agents: AgentState) -> AgentState:
        agent, agent_args = jax.tree.map(lambda array: get(array, index), (agents, args))
        after = resumable.advance(spec, worlds, agent, agent_args)
        return jax.tree.map(lambda array, value: put(array, value, index), agents, after)

    return count_up(0, len(args.seed), advance_one, agents)


def _evaluate_in_turn(
    spec: LoopSpec, worlds: Worlds, weights: jax.Array, seeds: jax.Array, episodes: jax.Array
) -> tuple[jax.Array, jax.Array]:
    def evaluate_one(
        index: jax.Array, results: tuple[jax.Array, jax.Array]
    ) -> tuple[jax.Array, jax.Array]:
        returns, steps = results
        mean_return, agent_steps = resumable.evaluate(
            spec, worlds, get(weights, index), get(seeds, index), get(episodes, index)
        )
        return put(returns, mean_return, index), put(steps, agent_steps, index)

    zeros = jnp.zeros(len(weights), jnp.float32), jnp.zeros(len(weights), jnp.uint32)
    return count_up(0, len(weights), evaluate_one, zeros)


def _checkpoint_layout(agent: AgentState) -> dict[str, Tree]:
    """Arranges an agent's state under the names that a checkpoint file has."""
    weights, ring = agent.memory
    return {
        "weights": weights,
        "traces": {"features": ring.features, "actions": ring.actions, "values": ring.factors},
        "state": agent.state,
        "action": agent.action,
        "task": agent.task,
        "epsilon": agent.epsilon,
        "time": agent.t,
        "return": agent.total,
        "steps": agent.steps,
        "episodes": agent.episodes,
        "peak": agent.peak,
        "largest_return": agent.largest_return,
        "log": agent.log,
    }


def _in_shapes_of(
    saved: Mapping[str, np.ndarray], template: Mapping[str, np.ndarray]
) -> Mapping[str, np.ndarray]:
    """Converts a checkpoint of one agent from a CPU's shapes to a card's, or the other way.

    The two devices pad the agent differently, and keep its traces in rings of different sizes. So
    the episode that is under way goes on without its traces.
    """
    if all(saved[name].shape == template[name].shape for name in ("weights", "traces.actions")):
        return saved
    converted = {name: pad_rows(saved[name][:1], len(template[name])) for name in template}
    is_base = np.arange(2) == 0
    converted["weights"] = np.where(is_base, converted["weights"], 0)
    for name, array in template.items():
        if name.startswith("traces."):
            converted[name] = np.zeros_like(array)
    return converted
