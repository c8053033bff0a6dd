"""The paper's learner: Sarsa(λ) over layers of tiles, one from each task that it remembers."""

import functools
from collections.abc import Hashable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import jax
import numpy as np

from jaxcur.domains.gridworld import GridWorld
from jaxcur.domains.protocol import Domain
from jaxcur.domains.task import Task
from jaxcur.domains.tracing import same_domain
from jaxcur.errors import InputError, keyword, located
from jaxcur.learners.plan import Plan
from jaxcur.learners.protocol import PlannedLearner, Trained
from jaxcur.learners.sarsa.batching import Loop
from jaxcur.learners.sarsa.direct import DirectEngine
from jaxcur.learners.sarsa.engine import Engine, Weights, bucket
from jaxcur.learners.sarsa.episodes import Record
from jaxcur.learners.sarsa.settings import SarsaSettings, epsilon_schedule
from jaxcur.learners.sarsa.spec import LoopSpec
from jaxcur.learners.sarsa.tabulated import (
    MAX_STATE_SPACE,
    LargeTabulatedEngine,
    SmallTabulatedEngine,
)
from jaxcur.learners.sarsa.tiles import TileLayer
from jaxcur.learners.sarsa.transfer import TRANSFERS, Layers
from jaxcur.results.curves import Curve
from jaxcur.validation import validated

_HOST_BYTES = 64 * 2**20  # Of weights in one worker's batch.
_BATCH_STEPS = 20_000_000  # About a second: the work that an interruption can lose.
_WEIGHT_COPIES = 12  # With traces and padding, in and out of compiled code.
_DERIVED = ("_tasks", "_tilings", "_variables", "_layer", "engine", "_knows", "_job_size")
_DIVERGED = 1e6  # Errors this many times the returns are no longer learning.


class SarsaAgents(NamedTuple):
    layers: Layers
    weights: Weights
    diverged: np.ndarray  # [trials]


class Sarsa(PlannedLearner):
    """Sarsa(λ) for a set of tasks.

    Args:
      tasks: All tasks that an agent may meet.
      settings: The keys of an experiment file's `[agent]` table.
      transfer: "subset" or "layerwise".
      engine: "direct" calls the step function even where "auto" would tabulate it.
      lockstep: Whether to train under `vmap`. By default, on accelerators only.
    """

    def __init__(
        self,
        tasks: Sequence[Task],
        settings: Mapping[str, Any] | SarsaSettings | None = None,
        *,
        transfer: str = "subset",
        engine: str = "auto",
        lockstep: bool | None = None,
    ) -> None:
        with located("agent"):
            self.settings = validated(SarsaSettings, settings or {})
        self.transfer = keyword("transfer rule", transfer, TRANSFERS)
        self._direct = keyword("engine", engine, ["auto", "direct"]) == "direct"
        self._lockstep = lockstep
        self._bind(tasks)

    def _bind(self, tasks: Sequence[Task]) -> None:
        """Sets all of `_DERIVED`."""
        for task in tasks:
            if not isinstance(task.domain, Domain):
                raise InputError(
                    f"task {task.name!r}: Sarsa(λ) needs a domain with actions, variables, reset, "
                    "step and observe"
                )
            if tuple(task.domain.actions) != tuple(tasks[0].domain.actions):
                raise InputError(f"task {task.name!r}: its actions differ from {tasks[0].name!r}'s")
        self._tasks = {task.name: task for task in tasks}
        self._tilings = self.settings.tilings or (4 if type(tasks[0].domain) is GridWorld else 8)
        self._variables = {t.name: frozenset(v.name for v in t.inputs.values()) for t in tasks}
        self._layer = functools.cache(self._make_layer)
        self.engine = functools.cache(self._make_engine)
        self._knows = functools.lru_cache(1024)(self._compare_with_own)

    def __getstate__(self) -> tuple[dict[str, object], list[Task]]:
        own = {name: value for name, value in vars(self).items() if name not in _DERIVED}
        return own, list(self._tasks.values())

    def __setstate__(self, state: tuple[dict[str, object], list[Task]]) -> None:
        vars(self).update(state[0])
        self._bind(state[1])

    def for_tasks(self, tasks: Sequence[Task]) -> "Sarsa":
        if all(map(self._knows, tasks)):
            return self
        other = object.__new__(type(self))
        other.__setstate__((self.__getstate__()[0], list(tasks)))
        return other

    def _compare_with_own(self, task: Task) -> bool:
        """Whether the learner was built with this task, whatever its length."""
        own = self._tasks.get(task.name)
        if own is None or own.variables != task.variables:
            return False
        return own.domain is task.domain or same_domain(own.domain, task.domain)

    def dependencies(self, task: Task) -> object:
        if type(self) is not Sarsa:
            return self
        settings = self.settings.model_dump(exclude_defaults=True) | {"tilings": self._tilings}
        # Other tasks matter only where their states make this one's tiles too many to list.
        hashed = self._layer(task.name).hashed
        return sorted(settings.items()), self.transfer, self._direct, bool(self._lockstep), hashed

    def agent_layout(self, task: Task) -> object:
        return self._layer(task.name).layout

    def working_bytes(self, stages: Sequence[Task]) -> int:
        task = stages[-1]
        layers: Layers = ()
        for stage in stages:
            layers = (*self.carried(layers, stage.name), stage.name)
        slots = sum(self._layer(name).slots for name in layers)
        listed = len(task.listing or ()) * bucket(len(layers), 4) * self._tilings
        return 4 * (_WEIGHT_COPIES * bucket(slots, 1) * len(task.domain.actions) + 8 * listed)

    def most_agents(self, task: Task, plan: Plan) -> int:
        if jax.default_backend() != "cpu" or not plan.evaluation or task.transitions:
            return self.job_size
        episodes = plan.episodes + plan.phases * plan.evaluation.episodes
        return max(1, min(self.job_size, _BATCH_STEPS // (episodes * task.max_steps)))

    def _make_layer(self, name: str) -> TileLayer:
        needed = self._variables[name]
        heirs = [
            self._tasks[heir] for heir, offered in self._variables.items() if needed <= offered
        ]
        return TileLayer(self._tasks[name], heirs, self._tilings, self.settings.max_tiles)

    def _make_engine(self, name: str) -> Engine:
        task = self._tasks[name]
        options = task, self.settings.alpha, self._tilings
        if self._direct or not task.transitions:
            return DirectEngine(*options)
        if len(task.transitions) > MAX_STATE_SPACE:
            return LargeTabulatedEngine(*options)
        return SmallTabulatedEngine(*options)

    def carried(self, layers: Layers, task: str) -> Layers:
        """Returns those of an agent's layers that it takes into `task`."""
        return TRANSFERS[self.transfer](layers, task, self._variables)

    def remembered(self, names: tuple[str, ...]) -> tuple[str, ...]:
        layers: Layers = ()
        first = 0
        for index, name in enumerate(names):
            carried = self.carried(layers, name)
            first = first if carried else index
            layers = (*carried, name)
        return names[first:]

    @property
    def job_size(self) -> int:
        return self._job_size

    @job_size.setter
    def job_size(self, size: int) -> None:
        self._job_size = size

    @functools.cached_property
    def _job_size(self) -> int:
        tasks = self._tasks.values()
        slots = sorted(self._layer(name).slots for name in self._tasks)[-4:]
        actions = len(next(iter(tasks)).domain.actions)
        agent_bytes = 4 * sum(slots) * actions + 8 * max(task.episodes for task in tasks)
        memory = jax.local_devices()[0].memory_stats() or {}
        if "bytes_limit" in memory:
            # An accelerator needs thousands of agents. Traces and padding multiply each one's size.
            return int(np.clip(memory["bytes_limit"] // (32 * agent_bytes), 1, 2**14))
        steps = max(task.episodes * task.max_steps for task in tasks)
        return int(np.clip(min(_HOST_BYTES // agent_bytes, _BATCH_STEPS // steps), 1, 640))

    def start(self, task: Task, seeds: np.ndarray) -> SarsaAgents:
        return self.carry(SarsaAgents((), (), np.zeros(len(seeds), bool)), task)

    def carry(self, agents: SarsaAgents, task: Task) -> SarsaAgents:
        if not self._knows(task):
            raise InputError(f"task {task.name!r} is not the one that this Sarsa was built with")
        carried = self.carried(agents.layers, task.name)
        weights = [agents.weights[agents.layers.index(layer)] for layer in carried]
        shape = self._layer(task.name).slots, len(agents.diverged), len(task.domain.actions)
        weights.append(np.zeros(shape, np.float32))
        return SarsaAgents((*carried, task.name), tuple(weights), agents.diverged & bool(carried))

    def follow(
        self, batch: Sequence[SarsaAgents], task: Task, seeds: np.ndarray, plan: Plan
    ) -> Trained:
        by_shape: dict[Hashable, list[int]] = {}
        for index, agents in enumerate(batch):
            shape = self.engine(task.name).shape(self._layers_of(agents))
            by_shape.setdefault(shape, []).append(index)
        results: dict[int, tuple[SarsaAgents | None, Curve]] = {}
        # Weights that have diverged overflow, and `_curve` reports that.
        with np.errstate(over="ignore", invalid="ignore"):
            for indices in by_shape.values():
                trained = self._train_alike([batch[i] for i in indices], task, seeds, plan)
                results |= dict(zip(indices, trained, strict=True))
        return [results[index] for index in range(len(batch))]

    def _train_alike(
        self, batch: Sequence[SarsaAgents], task: Task, seeds: np.ndarray, plan: Plan
    ) -> Iterator[tuple[SarsaAgents | None, Curve]]:
        """Trains agents of one shape."""
        engine = self.engine(task.name)
        loop = Loop(
            build=engine.build,
            spec=self._spec(task, plan),
            shared=engine.shared(self._layers_of(batch[0])),
            epsilons=epsilon_schedule(self.settings.epsilon, plan.episodes),
            seeds=seeds,
        )
        packed = [engine.pack(self._layers_of(agents), agents.weights) for agents in batch]
        for agents, record in zip(batch, loop.train(packed), strict=True):
            curve = _curve(record, agents, plan)
            if record.learned is None:
                yield None, curve
            else:
                learned = np.asarray(record.learned)
                weights = engine.unpack(self._layers_of(agents), agents.weights, learned)
                yield SarsaAgents(agents.layers, weights, curve.diverged), curve

    def _spec(self, task: Task, plan: Plan) -> LoopSpec:
        return LoopSpec(
            action_count=len(task.domain.actions),
            gamma=self.settings.gamma,
            decay=self.settings.gamma * self.settings.lambda_,
            max_steps=task.max_steps,
            evaluation=plan.evaluation,
            agents_go_on=plan.agents_go_on,
            lockstep=jax.default_backend() != "cpu" if self._lockstep is None else self._lockstep,
        )

    def _layers_of(self, agents: SarsaAgents) -> list[TileLayer]:
        return [self._layer(name) for name in agents.layers]

    def action_values(self, agents: SarsaAgents, task: Task) -> np.ndarray:
        """Returns [states, trials, actions] for agents in a task whose states are listed."""
        pairs = zip(agents.layers, agents.weights, strict=True)
        return np.sum([w[self._layer(name).active(task)].sum(1) for name, w in pairs], axis=0)


def _curve(record: Record, agents: SarsaAgents, plan: Plan) -> Curve:
    returns = record.returns[:, : plan.episodes]
    healthy = record.peak < _DIVERGED * np.maximum(1, abs(returns).max(axis=1))
    return Curve(
        returns=returns,
        actions=record.steps[:, : plan.episodes],
        evaluations=record.phase_returns[:, : plan.phases] if plan.evaluation else None,
        diverged=agents.diverged | ~healthy,
    )
