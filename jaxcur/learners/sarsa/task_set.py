"""What Sarsa(λ) derives from its tasks: each task's layer and engine, and what transfers where.

All of it is computed when it is first needed, and is then cached. None of it is pickled, or is part
of a stored result's key.
"""

import dataclasses
import functools
from collections.abc import Sequence

import jax

from jaxcur.envs.built_in import agent_default
from jaxcur.envs.dynamics import same_domain
from jaxcur.envs.task import Task
from jaxcur.errors import InputError
from jaxcur.learners.features import inputs_of
from jaxcur.learners.plan import Plan, WholeStage
from jaxcur.learners.sarsa.engines import (
    DirectEngine,
    Engine,
    Item,
    LargeTabulatedEngine,
    Lesson,
    SmallTabulatedEngine,
    fastest_engine,
)
from jaxcur.learners.sarsa.resumable import Worlds, stack_worlds
from jaxcur.learners.sarsa.settings import LoopSpec, SarsaSettings, epsilon_schedule
from jaxcur.learners.sarsa.tiles import TileLayer
from jaxcur.learners.sarsa.transfer import (
    Layers,
    SarsaAgents,
    TransferRule,
    layers_after,
    layerwise,
    transferred,
)
from jaxcur.xla.arrays import bucket
from jaxcur.xla.device import current_device

_LOGGED_EPISODES = 512
_WEIGHT_COPIES = 12  # With traces and padding, in and out of compiled code.


class TaskSet:
    """The tasks that one `Sarsa` learner was built with.

    Args:
      tasks: All tasks that an agent may meet.
      settings: The learner's settings.
      rule: Says which layers an agent takes into a task.
      direct: Whether to call a domain's step function even where it could be tabulated.

    Attributes:
      tilings: The tilings in each layer.
      layer: `layer(name)` is the `TileLayer` that the named task adds to an agent.
      engine: `engine(name)` is the `Engine` for a whole stage of the named task.
      carried: `carried(layers, name)` is the layers that an agent takes into the named task.
      knows: `knows(task)` is whether the task is in this set, whatever its length.

    Raises:
      InputError: If the tasks' actions are not discrete, or differ.
    """

    def __init__(
        self, tasks: Sequence[Task], settings: SarsaSettings, rule: TransferRule, *, direct: bool
    ) -> None:
        _check_actions(tasks)
        self._by_name = {task.name: task for task in tasks}
        self.tasks = list(self._by_name.values())
        self.settings = settings
        self.tilings: int = settings.tilings or agent_default(tasks[0].domain, "tilings", 8)
        self._action_count = len(tasks[0].domain.actions)
        self._rule = rule
        self._direct = direct
        self._variables = {
            task.name: frozenset(variable.name for variable in inputs_of(task).values())
            for task in tasks
        }
        self.layer = functools.cache(self._make_layer)
        self.engine = functools.cache(self._make_engine)
        self.carried = functools.lru_cache(2**12)(self._carried)
        self.knows = functools.lru_cache(1024)(self._knows)
        self._worlds_on = functools.lru_cache(64)(self._make_worlds)

    def _make_layer(self, name: str) -> TileLayer:
        needed = self._variables[name]
        readers = [task for task in self.tasks if needed <= self._variables[task.name]]
        return TileLayer(self._by_name[name], readers, self.tilings, self.settings.max_tiles)

    def _make_engine(self, name: str) -> Engine:
        task = self._by_name[name]
        kind = DirectEngine if self._direct else fastest_engine(task)
        return kind(task, self.settings.alpha, self.tilings)

    def _carried(self, layers: Layers, name: str) -> Layers:
        return self._rule(layers, name, self._variables)

    def _knows(self, task: Task) -> bool:
        known = self._by_name.get(task.name)
        if known is None or known.variables != task.variables:
            return False
        return known.domain is task.domain or same_domain(known.domain, task.domain)

    def readable(self, layers: Layers, task: Task) -> Layers:
        """Returns the layers whose variables the task has."""
        return layerwise(layers, task.name, self._variables)

    def is_in_state_space(self, task: Task) -> bool:
        """Whether a whole stage of this task learns on the states' values."""
        return isinstance(self.engine(task.name), SmallTabulatedEngine)

    def entering(self, agents: SarsaAgents, tasks: Sequence[Task]) -> SarsaAgents:
        """Transfers agents into a task, or into a mixture of tasks.

        The agents keep each layer that the rule carries into any of the tasks. They get a new layer
        for each task whose own layer is not among those.

        Raises:
          InputError: If one of the tasks is not in this set.
        """
        for task in tasks:
            if not self.knows(task):
                raise InputError(
                    f"task {task.name!r} is not the one that this Sarsa was built with"
                )
        carried = {layer for task in tasks for layer in self.carried(agents.layers, task.name)}
        new_slots = {t.name: self.layer(t.name).slots for t in tasks if t.name not in carried}
        return transferred(agents, carried, new_slots, self._action_count)

    def layer_owners(self, plan: Plan) -> tuple[Task, ...]:
        """Returns the tasks of a plan that add a layer.

        Under a teacher the tasks may be many, so tasks with the same variables share a layer.
        """
        if not plan.reports_episodes:
            return plan.tasks
        return tuple({self._variables[task.name]: task for task in plan.tasks}.values())

    def item(self, agents: SarsaAgents) -> Item:
        """Returns the agents as an engine takes them."""
        return Item([self.layer(name) for name in agents.layers], agents.weights)

    def lesson(self, stage: WholeStage, *, vmapped: bool) -> Lesson:
        """Returns how agents train in a whole stage."""
        engine = self.engine(stage.task.name)
        evaluation = stage.evaluation
        if evaluation and not isinstance(engine, DirectEngine):
            # In a tabulated task, all greedy episodes are the same.
            evaluation = evaluation._replace(episodes=1)
        spec = dataclasses.replace(
            self._plain_spec(stage.task.max_steps, vmapped),
            evaluation=evaluation,
            keep_agents=stage.keep_agents,
            in_state_space=self.is_in_state_space(stage.task),
        )
        return Lesson(engine, spec, epsilon_schedule(self.settings.epsilon, stage.episodes))

    def session_spec(self, plan: Plan, *, vmapped: bool) -> LoopSpec:
        """Returns the constants of the resumable loop for this plan."""
        return dataclasses.replace(
            self._plain_spec(max(task.max_steps for task in plan.tasks), vmapped),
            resumable=True,
            logged_episodes=_LOGGED_EPISODES if plan.reports_episodes else 0,
        )

    def _plain_spec(self, max_steps: int, vmapped: bool) -> LoopSpec:
        return LoopSpec(
            action_count=self._action_count,
            gamma=self.settings.gamma,
            decay=self.settings.gamma * self.settings.lambda_,
            max_steps=max_steps,
            evaluation=None,
            keep_agents=True,
            vmapped=vmapped,
        )

    def worlds(
        self,
        layers: Layers,
        tasks: tuple[Task, ...],
        *,
        vmapped: bool,
        in_stage: bool = True,
        evaluation: bool = False,
    ) -> Worlds:
        """Stacks tasks for the resumable loop, on the device that will run the loop.

        Args:
          layers: The agents' layers.
          tasks: The tasks to stack.
          vmapped: Whether the loop runs under `vmap`. Otherwise it runs on the CPU.
          in_stage: Whether the agents have entered these tasks. Such a task reads every layer that
            it can. Any other task reads the layers that the rule would carry into it.
          evaluation: Whether the tasks are to be evaluated, and not trained in.

        Raises:
          InputError: If the tasks are too different to be stacked.
        """
        device = current_device() if vmapped else jax.devices("cpu")[0]
        return self._worlds_on(device, layers, tasks, in_stage, evaluation)

    def _make_worlds(
        self,
        device: jax.Device,
        layers: Layers,
        tasks: tuple[Task, ...],
        in_stage: bool,
        evaluation: bool,
    ) -> Worlds:
        rule = layerwise if in_stage else self._rule
        readable = [rule(layers, task.name, self._variables) for task in tasks]
        tabulated = not self._direct and all(task.transitions for task in tasks)
        kind = LargeTabulatedEngine if tabulated else DirectEngine
        engines = [kind(task, self.settings.alpha, self.tilings) for task in tasks]
        reading_none = [task.name for task, names in zip(tasks, readable, strict=True) if not names]
        tile_layers = {name: self.layer(name) for name in (*layers, *reading_none)}
        worlds = stack_worlds(engines, tile_layers, layers, readable, evaluation=evaluation)
        return jax.device_put(worlds, device)

    @functools.cached_property
    def agent_bytes(self) -> int:
        """Estimates what one agent holds at rest: the four largest layers, and learning curves."""
        slots = sorted(self.layer(task.name).slots for task in self.tasks)[-4:]
        episodes = max(task.episodes or 0 for task in self.tasks)
        return 4 * sum(slots) * self._action_count + 8 * episodes

    def training_bytes(self, curriculum: Sequence[Task]) -> int:
        """Estimates the memory in which one agent trains in the last of these tasks."""
        layers = layers_after([task.name for task in curriculum], self.carried)
        slots = sum(self.layer(name).slots for name in layers)
        weights = _WEIGHT_COPIES * bucket(slots, 1) * self._action_count
        listed = len(curriculum[-1].listing or ()) * bucket(len(layers), 4) * self.tilings
        return 4 * (weights + 8 * listed)


def _check_actions(tasks: Sequence[Task]) -> None:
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
