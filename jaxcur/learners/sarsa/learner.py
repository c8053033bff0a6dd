"""The paper's learner: Sarsa(λ) over layers of tiles, one from each task that it remembers."""

import copy
import dataclasses
import functools
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import jax
import numpy as np

from jaxcur.envs.built_in import agent_default
from jaxcur.envs.capabilities import PythonEnvironment
from jaxcur.envs.dynamics import same_domain
from jaxcur.envs.task import Task
from jaxcur.errors import InputError, keyword, located
from jaxcur.learners.curves import Evaluation
from jaxcur.learners.features import inputs_of
from jaxcur.learners.interface import Resources
from jaxcur.learners.plan import Plan, WholeStage
from jaxcur.learners.policy_fit import task_header
from jaxcur.learners.sarsa.direct import DirectEngine
from jaxcur.learners.sarsa.engine import (
    Engine,
    Item,
    SarsaAgents,
)
from jaxcur.learners.sarsa.policy import tile_arrays
from jaxcur.learners.sarsa.resumable import Worlds
from jaxcur.learners.sarsa.session import VMAPPED_RUNS, SarsaSession
from jaxcur.learners.sarsa.settings import SarsaSettings, before_epsilon_falls, epsilon_schedule
from jaxcur.learners.sarsa.spec import LoopSpec
from jaxcur.learners.sarsa.tabulated import (
    MAX_STATE_SPACE,
    LargeTabulatedEngine,
    SmallTabulatedEngine,
)
from jaxcur.learners.sarsa.tiles import TileLayer
from jaxcur.learners.sarsa.transfer import TRANSFERS, Layers, layerwise
from jaxcur.learners.sarsa.vmapped_batching import CALLS_AT_ONCE, WIDTHS
from jaxcur.learners.sarsa.vmapped_tasks import Lesson
from jaxcur.learners.sarsa.whole_stage import train_lesson
from jaxcur.learners.sarsa.worlds import stack_worlds
from jaxcur.learners.session import Session, SessionStart, TrainedBatch
from jaxcur.learners.whole_stage import EpisodeLearner
from jaxcur.limits import Needs, available_bytes
from jaxcur.storage.archive import Archive
from jaxcur.storage.migrations.defaults import without_defaults
from jaxcur.validation import validated
from jaxcur.xla.arrays import bucket
from jaxcur.xla.device import current_device, device_bytes, is_accelerator

_HOST_BYTES = 64 * 2**20  # Of weights in one worker's batch.
_BATCH_STEPS = 20_000_000  # About a second: the work that an interruption can lose.
_STATE_SPACE_SPEED = 4  # How many times as fast a step is in state space as on the weights.
_LOGGED_EPISODES = 512
_WEIGHT_COPIES = 12  # With traces and padding, in and out of compiled code.
_JOB_ON_A_CPU = 4096  # Agents.
JOB_ON_A_CARD = 4 * WIDTHS[-1]  # Agents. The upper levels of a job's tree have far fewer.
# The agents from which a GPU is used. docs/reference/gpu.md gives the evidence for each number.
_WORTH_A_CARD_IN_STATE_SPACE = 300_000
_WORTH_A_CARD_ON_WEIGHTS = 100_000
_DERIVED = (
    "_tasks",
    "tilings",
    "_variables",
    "layer",
    "engine",
    "_worlds_on",
    "_knows",
    "_job_size",
    "carried",
    "_agent_bytes",
)


class Sarsa(EpisodeLearner):
    """The paper's learner: Sarsa(λ) with tile coding, for tasks with discrete actions.

    An agent has one layer of tiles for each task that it remembers, and an action's value is the
    sum over those layers. An experiment builds this learner from its `agent` and `transfer`. Pass
    one as the experiment's `learner` to choose the engine or the device, or call its methods to
    train without an experiment. It is a `Learner`.

    Args:
      tasks: All tasks that an agent may meet. They must have the same actions.
      settings: The keys of an experiment file's `[agent]` table: `alpha`, `gamma`, `lambda`,
        `epsilon`, `tilings` and `max_tiles`. See docs/reference/experiment-files.md.
      transfer: Which layers an agent takes into its next task. "subset" is the paper's rule: all
        layers if the task has all of their variables, and otherwise none. "layerwise" keeps each
        layer whose variables the task has.
      engine: "auto" tabulates a task's transitions where it can. "direct" always calls the
        domain's step function.
      vmapped: Whether agents train side by side under `vmap`, on a GPU if there is one. False
        keeps to the CPU's loop. By default, `vmap` is used on accelerators only.

    Attributes:
      settings: The checked settings.
      transfer: The transfer rule.
      tilings: The tilings in each layer, from the settings or else from the first task's domain.

    Raises:
      InputError: If a setting is invalid, or the tasks' actions are continuous or differ.
    """

    _names_for_users = ("start", "carry", "train", "remembered", "action_values")

    kind = "sarsa"
    _job_size: int | None = None  # If the user has set one.

    def __init__(
        self,
        tasks: Sequence[Task],
        settings: Mapping[str, Any] | SarsaSettings | None = None,
        *,
        transfer: str = "subset",
        engine: str = "auto",
        vmapped: bool | None = None,
    ) -> None:
        with located("agent"):
            self.settings = validated(SarsaSettings, settings or {})
        self.transfer = keyword("transfer rule", transfer, TRANSFERS)
        self._direct = keyword("engine", engine, ["auto", "direct"]) == "direct"
        self._wants_vmap = vmapped
        self._bind(tasks)

    def _bind(self, tasks: Sequence[Task]) -> None:
        """Sets all of `_DERIVED`."""
        for task in tasks:
            task.require_domain("Sarsa(λ)")
            if task.spec.action_choices:
                raise InputError(
                    f"task {task.name!r} has MultiDiscrete or MultiBinary actions, which Sarsa(λ) "
                    'lacks; under [agent], set kind = "ppo"'
                )
            if task.spec.action_bounds:
                raise InputError(
                    f"task {task.name!r} has continuous actions, and Sarsa(λ) needs discrete ones; "
                    'under [agent], set kind = "ppo"'
                )
            if tuple(task.domain.actions) != tuple(tasks[0].domain.actions):
                raise InputError(f"task {task.name!r}: its actions differ from {tasks[0].name!r}'s")
        self._tasks = {task.name: task for task in tasks}
        self.tilings = self.settings.tilings or agent_default(tasks[0].domain, "tilings", 8)
        self._variables = {t.name: frozenset(v.name for v in inputs_of(t).values()) for t in tasks}
        self.layer = functools.cache(self._make_layer)
        self.engine = functools.cache(self._make_engine)
        self._worlds_on = functools.lru_cache(64)(self._make_worlds)
        self.carried = functools.lru_cache(2**12)(self._carried)
        self._knows = functools.lru_cache(1024)(self._compare_with_own)

    def __getstate__(self) -> tuple[dict[str, object], list[Task]]:
        own = {name: value for name, value in vars(self).items() if name not in _DERIVED}
        return own, list(self._tasks.values())

    def __setstate__(self, state: tuple[dict[str, object], list[Task]]) -> None:
        attributes, tasks = state
        for name, value in attributes.items():
            setattr(self, name, value)
        self._bind(tasks)

    def _copy_with(self, tasks: Sequence[Task], settings: SarsaSettings) -> "Sarsa":
        """A subclass's constructor may take other arguments, so this starts from a copy."""
        other = copy.copy(self)
        other.settings = settings
        other._bind(tasks)  # noqa: SLF001
        return other

    def for_tasks(self, tasks: Sequence[Task]) -> "Sarsa":
        if all(map(self._knows, tasks)):
            return self
        return self._copy_with(tasks, self.settings)

    def resolved_settings(self) -> dict[str, Any]:
        return self.settings.model_dump(by_alias=True) | {"tilings": self.tilings}

    def with_settings(self, changes: Mapping[str, Any]) -> "Sarsa":
        return self._copy_with(list(self._tasks.values()), self.settings.updated(changes))

    def _compare_with_own(self, task: Task) -> bool:
        """Whether the learner was built with this task, whatever its length."""
        own = self._tasks.get(task.name)
        if own is None or own.variables != task.variables:
            return False
        return own.domain is task.domain or same_domain(own.domain, task.domain)

    def key_parts(self, task: Task) -> object:
        """Returns what a stored result in this task depends on."""
        if type(self) is not Sarsa:
            return self
        settings = without_defaults(self.settings) | {"tilings": self.tilings}
        # Other tasks matter only where their states make this one's tiles too many to list.
        hashed = self.layer(task.name).hashed
        return sorted(settings.items()), self.transfer, self._direct, bool(self._wants_vmap), hashed

    def agent_layout(self, task: Task) -> object:
        """Returns how the weights are arranged, which has to match to read a stored agent."""
        return self.layer(task.name).layout

    @property
    def resources(self) -> Resources:
        holds_gil = self.holds_gil
        return Resources(
            holds_gil=holds_gil,
            uses_accelerator=not holds_gil and self._wants_vmap is not False,
            jobs_for_a_card=CALLS_AT_ONCE,
            batches_runs=False,
            runs_side_by_side=lambda: VMAPPED_RUNS if self._vmapped else 1,
            job_size=self._job_size_for,
            agents_worth_a_card=self._agents_worth_a_card,
            memory_needs=self._memory_needs,
        )

    def _memory_needs(self, stages: Sequence[Task], length: int) -> Needs:
        task = stages[-1]
        layers: Layers = ()
        for stage in stages:
            layers = (*self.carried(layers, stage.name), stage.name)
        slots = sum(self.layer(name).slots for name in layers)
        listed = len(task.listing or ()) * bucket(len(layers), 4) * self.tilings
        size = 4 * (_WEIGHT_COPIES * bucket(slots, 1) * len(task.domain.actions) + 8 * listed)
        return {"under [agent], lower tilings or max_tiles": size}

    def _agents_worth_a_card(self, plan: Plan | WholeStage) -> int:
        if self._wants_vmap:
            return 1
        if isinstance(plan, WholeStage) and self._is_in_state_space(plan.task):
            return _WORTH_A_CARD_IN_STATE_SPACE
        return _WORTH_A_CARD_ON_WEIGHTS

    @property
    def _vmapped(self) -> bool:
        return (
            is_accelerator() if self._wants_vmap is None else self._wants_vmap
        ) and not self.holds_gil

    def _job_size_for(self, plan: Plan | WholeStage) -> int:
        """Returns `job_size`, or fewer agents where the plan makes a job slow."""
        if isinstance(plan, Plan):
            if self._vmapped:
                return self.job_size
            return max(1, min(self.job_size, 100, _BATCH_STEPS // 4 // plan.length))
        if is_accelerator() or not plan.evaluation or plan.task.transitions:
            return self.job_size
        evaluated = plan.evaluation.phases(plan.episodes) * plan.evaluation.episodes
        steps = (plan.episodes + evaluated) * plan.task.max_steps
        return max(1, min(self.job_size, _BATCH_STEPS // steps))

    def _make_layer(self, name: str) -> TileLayer:
        needed = self._variables[name]
        readers = [
            self._tasks[reader] for reader, offered in self._variables.items() if needed <= offered
        ]
        return TileLayer(self._tasks[name], readers, self.tilings, self.settings.max_tiles)

    def _make_engine(self, name: str) -> Engine:
        task = self._tasks[name]
        options = task, self.settings.alpha, self.tilings
        if self._direct or not task.transitions:
            return DirectEngine(*options)
        if len(task.transitions) > MAX_STATE_SPACE:
            return LargeTabulatedEngine(*options)
        return SmallTabulatedEngine(*options)

    def _carried(self, layers: Layers, task: str) -> Layers:
        """Returns those of an agent's layers that it takes into `task`."""
        return TRANSFERS[self.transfer](layers, task, self._variables)

    def remembered(self, names: tuple[str, ...]) -> tuple[str, ...]:
        """Says which tasks of a curriculum still shape the agent that leaves it.

        Args:
          names: The names of a curriculum's tasks, in order.

        Returns:
          The names from the last task into which no layer was carried.
        """
        layers: Layers = ()
        first = 0
        for index, name in enumerate(names):
            carried = self.carried(layers, name)
            first = first if carried else index
            layers = (*carried, name)
        return names[first:]

    @property
    def holds_gil(self) -> bool:
        return any(task.spec.python_callback for task in self._tasks.values())

    @property
    def job_size(self) -> int:
        if self._job_size:
            return self._job_size
        if self.holds_gil:
            return 1
        if on_card := device_bytes():
            # Agents wait in the host's memory, and a job is cut into calls that fit the card.
            room = min(on_card, available_bytes() // CALLS_AT_ONCE)
            return int(np.clip(room // (4 * self._agent_bytes), 1, JOB_ON_A_CARD))
        in_time = min(map(self._agents_in_a_second, self._tasks.values()))
        return int(np.clip(min(_HOST_BYTES // self._agent_bytes, in_time), 1, _JOB_ON_A_CPU))

    @job_size.setter
    def job_size(self, size: int) -> None:
        self._job_size = size

    def _agents_in_a_second(self, task: Task) -> int:
        if task.steps:
            return _BATCH_STEPS // task.steps
        speed = _STATE_SPACE_SPEED if self._is_in_state_space(task) else 1
        return speed * _BATCH_STEPS // (task.episodes * task.max_steps)

    def _is_in_state_space(self, task: Task) -> bool:
        return isinstance(self.engine(task.name), SmallTabulatedEngine)

    @functools.cached_property
    def _agent_bytes(self) -> int:
        """Estimates one agent's memory, from the four largest layers and its learning curves."""
        tasks = self._tasks.values()
        slots = sorted(self.layer(name).slots for name in self._tasks)[-4:]
        actions = len(next(iter(tasks)).domain.actions)
        return 4 * sum(slots) * actions + 8 * max(task.episodes or 0 for task in tasks)

    def start(self, task: Task, seeds: np.ndarray) -> SarsaAgents:
        """Makes untrained agents, each with one layer of zero weights.

        Args:
          task: The first task of a curriculum.
          seeds: uint32 [trials, 2]. Only the number of trials matters here.

        Returns:
          The agents of all trials. Each of their `weights` is [tiles, trials, actions].

        Raises:
          InputError: If the learner was not built with this task.
        """
        return self.entering(None, [task], len(seeds))

    def carry(self, agents: SarsaAgents, task: Task) -> SarsaAgents:
        """Transfers agents to their next task, by the rule that `transfer` names.

        Args:
          agents: The agents as `train` left them. They are not changed.
          task: The task that they are about to enter.

        Returns:
          Agents with the layers that the rule keeps. Unless the task's own layer is among those,
          it is added with zero weights.

        Raises:
          InputError: If the learner was not built with this task.
        """
        return self.entering(agents, [task], len(agents.diverged))

    def entering(
        self, agents: SarsaAgents | None, tasks: Sequence[Task], trials: int
    ) -> SarsaAgents:
        """Keeps the layers that any of the tasks would, and adds one for each that is new."""
        for task in tasks:
            if not self._knows(task):
                raise InputError(
                    f"task {task.name!r} is not the one that this Sarsa was built with"
                )
        agents = agents or SarsaAgents((), (), np.zeros(trials, bool))
        carried = {layer for task in tasks for layer in self.carried(agents.layers, task.name)}
        weights = {n: w for n, w in zip(agents.layers, agents.weights, strict=True) if n in carried}
        for task in (task for task in tasks if task.name not in carried):
            shape = self.layer(task.name).slots, trials, len(task.domain.actions)
            weights[task.name] = np.zeros(shape, np.float32)
        return SarsaAgents(tuple(weights), tuple(weights.values()), agents.diverged & bool(carried))

    def session(self, start: SessionStart) -> Session:
        tasks, owners = start.plan.tasks, self._layer_owners(start.plan)
        items = [self.entering(p and p.agents, owners, len(start.seeds)) for p in start.parents]
        spec = dataclasses.replace(
            self._spec(tasks[0], evaluation=None, keep_agents=True),
            max_steps=max(task.max_steps for task in tasks),
            resumable=True,
            logged_episodes=_LOGGED_EPISODES * start.plan.reports_episodes,
        )
        return SarsaSession(start, items, spec, self.settings.epsilon, self.worlds)

    def _layer_owners(self, plan: Plan) -> tuple[Task, ...]:
        """Under a teacher, tasks with the same variables share a layer, since they may be many."""
        if not plan.reports_episodes:
            return plan.tasks
        return tuple({self._variables[task.name]: task for task in plan.tasks}.values())

    def worlds(
        self, layers: Layers, tasks: tuple[Task, ...], own_stage: bool, evaluation: bool
    ) -> Worlds:
        """A stage's own task uses every layer that it can read, and another those it would get."""
        device = current_device() if self._vmapped else jax.devices("cpu")[0]
        return self._worlds_on(device, layers, tasks, own_stage, evaluation)

    def _make_worlds(
        self,
        device: jax.Device,
        layers: Layers,
        tasks: tuple[Task, ...],
        own_stage: bool,
        evaluation: bool,
    ) -> Worlds:
        rule = layerwise if own_stage else TRANSFERS[self.transfer]
        readable = [rule(layers, task.name, self._variables) for task in tasks]
        tabulated = not self._direct and all(task.transitions for task in tasks)
        kind = LargeTabulatedEngine if tabulated else DirectEngine
        engines = [kind(task, self.settings.alpha, self.tilings) for task in tasks]
        bare = (task.name for task, own in zip(tasks, readable, strict=True) if not own)
        tiles = {name: self.layer(name) for name in (*layers, *bare)}
        worlds = stack_worlds(engines, tiles, layers, readable, evaluation=evaluation)
        return jax.device_put(worlds, device)

    def check_plan(self, plan: Plan | WholeStage) -> None:
        if isinstance(plan, WholeStage):
            domain = plan.task.domain
            has_two_rewards = isinstance(domain, PythonEnvironment) and domain.scores_other_reward
            if plan.evaluation and has_two_rewards:
                raise InputError(
                    'score_reward = "own" needs steps: in episodes, Sarsa(λ) is scored on the '
                    "returns that it learns from"
                )
        elif plan.tasks[1:] and not all(task.transitions for task in plan.tasks):
            self.worlds(tuple(t.name for t in self._layer_owners(plan)), plan.tasks, True, False)

    def shortest_matching_run(self, episodes: int) -> int | None:
        return before_epsilon_falls(episodes) if type(self) is Sarsa else None

    def evaluation_episodes(self, task: Task) -> int:
        return 1 if task.transitions else 10

    def policy(self, agents: SarsaAgents, task: Task) -> Archive:
        weights = dict(zip(agents.layers, agents.weights, strict=True))
        names = layerwise(agents.layers, task.name, self._variables)
        arrays = tile_arrays(task, list(map(self.layer, names)), [weights[n][:, 0] for n in names])
        return Archive({"kind": "tiles", "layers": len(names)} | task_header(task), arrays)

    def train_stage(
        self, batch: Sequence[SarsaAgents], seeds: np.ndarray, stage: WholeStage
    ) -> Iterable[TrainedBatch]:
        lesson = self.lesson(stage)
        items = [Item(self._layers_of(agents), agents.weights) for agents in batch]
        return train_lesson(lesson, batch, items, seeds, stage)

    def lesson(self, stage: WholeStage) -> Lesson:
        """Returns how agents train in a whole stage."""
        task = stage.task
        engine = self.engine(task.name)
        spec = self._spec(task, evaluation=stage.evaluation, keep_agents=stage.keep_agents)
        spec = dataclasses.replace(spec, in_state_space=self._is_in_state_space(task))
        if spec.evaluation and not isinstance(engine, DirectEngine):
            # In a tabulated task, all greedy episodes are the same.
            spec = dataclasses.replace(spec, evaluation=spec.evaluation._replace(episodes=1))
        return Lesson(engine, spec, epsilon_schedule(self.settings.epsilon, stage.episodes))

    def _spec(self, task: Task, *, evaluation: Evaluation | None, keep_agents: bool) -> LoopSpec:
        return LoopSpec(
            action_count=len(task.domain.actions),
            gamma=self.settings.gamma,
            decay=self.settings.gamma * self.settings.lambda_,
            max_steps=task.max_steps,
            evaluation=evaluation,
            keep_agents=keep_agents,
            vmapped=self._vmapped,
        )

    def _layers_of(self, agents: SarsaAgents) -> list[TileLayer]:
        return [self.layer(name) for name in agents.layers]

    def action_values(self, agents: SarsaAgents, task: Task) -> np.ndarray:
        """Computes the agents' action values in every state of a task.

        Args:
          agents: Agents that have entered `task` through `start` or `carry`, trained or not.
          task: A task whose states can be listed.

        Returns:
          [states, trials, actions], with the states in the order of `task.listing`.
        """
        pairs = zip(agents.layers, agents.weights, strict=True)
        return np.sum([w[self.layer(name).active(task)].sum(1) for name, w in pairs], axis=0)
