"""The paper's learner: Sarsa(λ) over layers of tiles, one from each task that it remembers."""

import copy
import functools
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import numpy as np

from jaxcur.envs.capabilities import PythonEnvironment
from jaxcur.envs.task import Task
from jaxcur.errors import InputError, keyword, located
from jaxcur.learners.interface import Resources
from jaxcur.learners.plan import Plan, WholeStage
from jaxcur.learners.policy_fit import task_header
from jaxcur.learners.sarsa.batching import train_lesson
from jaxcur.learners.sarsa.session import VMAPPED_RUNS, SarsaSession
from jaxcur.learners.sarsa.settings import SarsaSettings, before_epsilon_falls
from jaxcur.learners.sarsa.task_set import TaskSet
from jaxcur.learners.sarsa.tiles import tile_arrays
from jaxcur.learners.sarsa.transfer import TRANSFERS, Layers, SarsaAgents, action_values
from jaxcur.learners.sarsa.vmapped_batching import CALLS_AT_ONCE, WIDTHS
from jaxcur.learners.session import Session, SessionStart, TrainedBatch
from jaxcur.learners.whole_stage import EpisodeLearner
from jaxcur.limits import Needs, available_bytes
from jaxcur.storage.archive import Archive
from jaxcur.storage.migrations.defaults import without_defaults
from jaxcur.validation import validated
from jaxcur.xla.device import device_bytes, is_accelerator

_HOST_BYTES = 64 * 2**20  # Of weights in one worker's batch.
_BATCH_STEPS = 20_000_000  # About a second: the work that an interruption can lose.
_STATE_SPACE_SPEED = 4  # How many times as fast a step is in state space as on the weights.
_JOB_ON_A_CPU = 4096  # Agents.
_SESSION_ON_A_CPU = 100  # Agents.
JOB_ON_A_CARD = 4 * WIDTHS[-1]  # Agents. The upper levels of a job's tree have far fewer.
# The agents from which a GPU is used. docs/reference/gpu.md gives the evidence for each number.
_WORTH_A_CARD_IN_STATE_SPACE = 300_000
_WORTH_A_CARD_ON_WEIGHTS = 100_000
# These attributes are left out of a pickle, and so out of a subclass's key. Two of them are derived
# from the others, and the size of a job changes no result.
_NOT_PICKLED = ("_task_set", "tilings", "_job_size")


class Sarsa(EpisodeLearner):
    """The paper's learner: Sarsa(λ) with tile coding, for tasks with discrete actions.

    An agent has one layer of tiles for each task that it remembers, and an action's value is the
    sum over those layers. An experiment builds this learner from its `agent` and `transfer`. Pass
    one as the experiment's `learner` to set `engine` or `vmapped`, or call its methods to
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
        """Sets the attributes that are derived from the tasks and the settings."""
        rule = TRANSFERS[self.transfer]
        self._task_set = TaskSet(tasks, self.settings, rule, direct=self._direct)
        self.tilings = self._task_set.tilings

    def __getstate__(self) -> tuple[dict[str, object], list[Task]]:
        attributes = {name: value for name, value in vars(self).items() if name not in _NOT_PICKLED}
        return attributes, list(self._task_set.tasks)

    def __setstate__(self, state: tuple[dict[str, object], list[Task]]) -> None:
        attributes, tasks = state
        for name, value in attributes.items():
            setattr(self, name, value)
        self._bind(tasks)

    def _copy_with(self, tasks: Sequence[Task], settings: SarsaSettings) -> "Sarsa":
        """Returns a copy with these tasks and settings. A subclass's constructor may differ."""
        other = copy.copy(self)
        other.settings = settings
        other._bind(tasks)  # noqa: SLF001
        return other

    # The public `Learner`. `train` is inherited, and calls `train_stage`.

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
        return self._task_set.entering(SarsaAgents.without_layers(len(seeds)), [task])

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
        return self._task_set.entering(agents, [task])

    def remembered(self, names: tuple[str, ...]) -> tuple[str, ...]:
        """Says which tasks of a curriculum still shape the agent that leaves it.

        Args:
          names: The names of a curriculum's tasks, in order.

        Returns:
          The end of `names`, starting at the last task that the agent entered with no layers.
        """
        layers: Layers = ()
        first = 0
        for index, name in enumerate(names):
            carried = self._task_set.carried(layers, name)
            first = first if carried else index
            layers = (*carried, name)
        return names[first:]

    def action_values(self, agents: SarsaAgents, task: Task) -> np.ndarray:
        """Computes the agents' action values in every state of a task.

        Args:
          agents: Agents that have entered `task` through `start` or `carry`, trained or not.
          task: A task whose states can be listed.

        Returns:
          [states, trials, actions], with the states in the order of `task.listing`.
        """
        active_slots = [self._task_set.layer(name).active(task) for name in agents.layers]
        return action_values(agents.weights, active_slots)

    @property
    def holds_gil(self) -> bool:
        """Whether any task steps an environment in Python, so that threads cannot share work."""
        return any(task.spec.python_callback for task in self._task_set.tasks)

    @property
    def job_size(self) -> int:
        """How many agents a worker trains in one job. Set it to replace the estimate."""
        if self._job_size:
            return self._job_size
        return 1 if self.holds_gil else _fitting_job_size(self._task_set)

    @job_size.setter
    def job_size(self, size: int) -> None:
        self._job_size = size

    # The rest is what jaxcur itself calls. learners/interface.py describes these methods.

    @property
    def _vmapped(self) -> bool:
        wants_vmap = is_accelerator() if self._wants_vmap is None else self._wants_vmap
        return wants_vmap and not self.holds_gil

    def check_plan(self, plan: Plan | WholeStage) -> None:
        if isinstance(plan, WholeStage):
            domain = plan.task.domain
            has_two_rewards = isinstance(domain, PythonEnvironment) and domain.scores_other_reward
            if plan.evaluation and has_two_rewards:
                raise InputError(
                    'score_reward = "own" needs steps: in episodes, Sarsa(λ) is scored on the '
                    "returns that it learns from"
                )
        elif len(plan.tasks) > 1 and not all(task.transitions for task in plan.tasks):
            # Only stacking the tasks shows whether they can be mixed.
            layers = tuple(task.name for task in self._task_set.layer_owners(plan))
            self._task_set.worlds(layers, plan.tasks, vmapped=self._vmapped)

    def train_stage(
        self, batch: Sequence[SarsaAgents], seeds: np.ndarray, stage: WholeStage
    ) -> Iterable[TrainedBatch]:
        lesson = self._task_set.lesson(stage, vmapped=self._vmapped)
        items = [self._task_set.item(agents) for agents in batch]
        return train_lesson(lesson, batch, items, seeds, compile_quickly=stage.compile_quickly)

    def session(self, start: SessionStart) -> Session:
        return SarsaSession(start, self._task_set, vmapped=self._vmapped)

    def policy(self, agents: SarsaAgents, task: Task) -> Archive:
        names = self._task_set.readable(agents.layers, task)
        layers = [self._task_set.layer(name) for name in names]
        weights = dict(zip(agents.layers, agents.weights, strict=True))
        arrays = tile_arrays(task, layers, [weights[name][:, 0] for name in names])
        return Archive({"kind": "tiles", "layers": len(names)} | task_header(task), arrays)

    def shortest_matching_run(self, episodes: int) -> int | None:
        # A subclass may have a schedule of its own.
        return before_epsilon_falls(episodes) if type(self) is Sarsa else None

    def evaluation_episodes(self, task: Task) -> int:
        return 1 if task.transitions else 10

    def for_tasks(self, tasks: Sequence[Task]) -> "Sarsa":
        if all(map(self._task_set.knows, tasks)):
            return self
        return self._copy_with(tasks, self.settings)

    def resolved_settings(self) -> dict[str, Any]:
        return self.settings.model_dump(by_alias=True) | {"tilings": self.tilings}

    def with_settings(self, changes: Mapping[str, Any]) -> "Sarsa":
        return self._copy_with(self._task_set.tasks, self.settings.updated(changes))

    def key_parts(self, task: Task) -> object:
        """Returns what a stored result in this task depends on."""
        if type(self) is not Sarsa:
            return self
        settings = without_defaults(self.settings) | {"tilings": self.tilings}
        # Other tasks matter only where their states make this one's tiles too many to list.
        hashed = self._task_set.layer(task.name).hashed
        return sorted(settings.items()), self.transfer, self._direct, bool(self._wants_vmap), hashed

    def agent_layout(self, task: Task) -> object:
        """Returns how the weights are arranged, which has to match to read a stored agent."""
        return self._task_set.layer(task.name).layout

    @property
    def resources(self) -> Resources:
        holds_gil = self.holds_gil
        return Resources(
            holds_gil=holds_gil,
            uses_accelerator=not holds_gil and self._wants_vmap is not False,
            jobs_for_a_card=CALLS_AT_ONCE,
            batches_runs=False,
            runs_side_by_side=lambda: VMAPPED_RUNS if self._vmapped else 1,
            job_size=lambda plan: _job_size_for(plan, self.job_size, vmapped=self._vmapped),
            agents_worth_a_card=functools.partial(
                _agents_worth_a_card, self._task_set, bool(self._wants_vmap)
            ),
            memory_needs=functools.partial(_memory_needs, self._task_set),
        )


def _fitting_job_size(task_set: TaskSet) -> int:
    """Returns how many agents fit in the memory and, on a CPU, train in about a second."""
    if card_bytes := device_bytes():
        # Agents wait in the host's memory, and a job is cut into calls that fit the card.
        room = min(card_bytes, available_bytes() // CALLS_AT_ONCE)
        return int(np.clip(room // (4 * task_set.agent_bytes), 1, JOB_ON_A_CARD))

    def agents_in_a_second(task: Task) -> int:
        if task.steps:
            return _BATCH_STEPS // task.steps
        speed = _STATE_SPACE_SPEED if task_set.is_in_state_space(task) else 1
        return speed * _BATCH_STEPS // (task.episodes * task.max_steps)

    in_time = min(map(agents_in_a_second, task_set.tasks))
    in_memory = _HOST_BYTES // task_set.agent_bytes
    return int(np.clip(min(in_memory, in_time), 1, _JOB_ON_A_CPU))


def _job_size_for(plan: Plan | WholeStage, job_size: int, *, vmapped: bool) -> int:
    """Returns `job_size`, or fewer agents where the plan makes a job slow."""
    if isinstance(plan, Plan):
        if vmapped:
            return job_size
        return max(1, min(job_size, _SESSION_ON_A_CPU, _BATCH_STEPS // 4 // plan.length))
    if is_accelerator() or not plan.evaluation or plan.task.transitions:
        return job_size
    evaluated = plan.evaluation.phases(plan.episodes) * plan.evaluation.episodes
    steps = (plan.episodes + evaluated) * plan.task.max_steps
    return max(1, min(job_size, _BATCH_STEPS // steps))


def _agents_worth_a_card(task_set: TaskSet, asked_for_vmap: bool, plan: Plan | WholeStage) -> int:
    if asked_for_vmap:
        return 1
    if isinstance(plan, WholeStage) and task_set.is_in_state_space(plan.task):
        return _WORTH_A_CARD_IN_STATE_SPACE
    return _WORTH_A_CARD_ON_WEIGHTS


def _memory_needs(task_set: TaskSet, stages: Sequence[Task], length: int) -> Needs:
    return {"under [agent], lower tilings or max_tiles": task_set.training_bytes(stages)}
