"""The built-in deep learner, which builds an `Algorithm` for an experiment's tasks."""

import copy
import functools
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import jax
import jaxlib
import numpy as np
import optax

from jaxcur.envs.built_in import agent_default
from jaxcur.envs.task import Task
from jaxcur.errors import InputError, located
from jaxcur.learners.features import (
    common_bounds,
    common_layout,
    features_of,
    least_deviations,
    own_shapes,
)
from jaxcur.learners.inputs import Features, OneHot, PastSteps, Shapes, feature_count, shaped
from jaxcur.learners.interface import BaseLearner, Resources, check_in_rollouts
from jaxcur.learners.plan import Plan, WholeStage
from jaxcur.learners.ppo.algorithm import Algorithm, Weights
from jaxcur.learners.ppo.network import (
    Network,
    Perceptron,
    fitted_scale,
    named_network,
    widest_bounds,
)
from jaxcur.learners.ppo.policy_file import policy_of, settings_for, weights_from
from jaxcur.learners.ppo.rollout import ONE_AFTER_ANOTHER, SIDE_BY_SIDE, Strategy
from jaxcur.learners.ppo.session import PpoSession, compiled_loop
from jaxcur.learners.ppo.settings import PpoSettings
from jaxcur.learners.ppo.vector_env import VectorEnv
from jaxcur.learners.protocol import Agents
from jaxcur.learners.session import Session, SessionStart
from jaxcur.limits import Needs
from jaxcur.storage.archive import Archive
from jaxcur.storage.migrations.defaults import ppo_settings_in_key
from jaxcur.validation import Count, checked, validated
from jaxcur.xla.device import current_device, is_accelerator

ACCELERATOR_WIDTH = 64  # By default, so many agents train side by side on an accelerator.
_ENVS_TO_FILL_A_CARD = 1024  # An agent with so many environments has the accelerator to itself.
_ENVS_WORTH_A_CARD = 512  # Over all agents. An estimate: see docs/reference/gpu.md.
_WEIGHT_COPIES = 8  # With gradients and Adam's moments, before and after a call.


class PPO(BaseLearner):
    """Proximal policy optimization (Schulman et al., 2017), the built-in deep learner.

    An experiment with `kind = "ppo"` under `[agent]` builds this learner itself. Pass one as the
    experiment's `learner` to give it a network of your own, or to set `batch_size`. It trains for
    a number of steps, through `jaxcur.train` or a search, and has no methods to call directly.

    Args:
      tasks: All tasks that an agent may meet. They must have the same actions.
      settings: The keys of an experiment file's `[agent]` table, such as `learning_rate`, `envs`
        and `hidden`. See docs/reference/ppo.md.
      network: A network in place of the built-in one, with the calls of a Flax module.
        `init(key, observations)` returns weights. `apply(weights, observations)` takes float32
        [batch, features], and returns [batch, actions] logits or means, and [batch] values.
      batch_size: How many separate agents train side by side under `vmap`. It is not the size of a
        minibatch. On an accelerator the default is 64, or 1 with 1,024 `envs` or more. On a CPU,
        agents by default train one after another, which is faster there.

    Attributes:
      settings: The checked settings.

    Raises:
      InputError: If a setting is invalid, the tasks do not fit one network, or `network` fails or
        gives the wrong shapes.
    """

    _names_for_users = ()

    kind = "ppo"
    name = "PPO"
    has_value_errors = True
    is_vectorized = True

    @checked
    def __init__(
        self,
        tasks: Sequence[Task],
        settings: Mapping[str, Any] | PpoSettings | None = None,
        *,
        network: Network | None = None,
        batch_size: Count | None = None,
    ) -> None:
        with located("agent"):
            self.settings = validated(PpoSettings, settings or {})
        self._tasks = list(tasks)
        self._network = network
        self._batch_size = batch_size
        self._layout = common_layout(tasks, self.name)
        self.rollout_steps = self.settings.rollout_steps
        self._check_tasks()
        if network is None and self.settings.network is not None:
            with located("agent"):
                self._network = named_network(self.settings.network, self._outputs)
        if self._network is not None:
            self._check_network()
        elif not self.settings.flatten:
            raise InputError("agent: flatten = false needs a network of your own")

    def _check_tasks(self) -> None:
        """Refuses tasks that the settings cannot serve, and fits the scales to the others."""
        sizes = {len(task.domain.variables) for task in self._tasks}
        if self._tasks[0].spec.has_masks and self._holds_gil and len(sizes) > 1:
            raise InputError(
                "with action masks, Python environments need the same observations in all tasks, "
                f"and these tasks observe {sorted(sizes)} variables"
            )
        self.bounds = common_bounds(self._tasks) if self.settings.normalize else None
        self._action_scale = fitted_scale(self._tasks)
        if self.settings.history and isinstance(self._features(self._tasks[0]), OneHot):
            raise InputError(
                "agent: history does not take MiniGrid's views, which have hundreds of one-hot "
                "inputs each; use memory"
            )

    def _bind(self, tasks: Sequence[Task]) -> None:
        self._tasks = list(tasks)
        self._layout = common_layout(tasks, self.name)
        self._check_tasks()

    def __getstate__(self) -> dict[str, object]:
        cached = ("_algorithms", "_env_on", "_features")
        return {name: value for name, value in vars(self).items() if name not in cached}

    @property
    def _outputs(self) -> int:
        """The number of the policy's logits or means."""
        return sum(self._tasks[0].spec.action_choices) or len(self._tasks[0].domain.actions)

    @property
    def _shapes(self) -> Shapes | None:
        """The shapes in which a user's network gets an observation, or None for a flat vector."""
        task = self._tasks[0]
        return None if self.settings.flatten else own_shapes(task, self._features(task))

    def _check_network(self) -> None:
        """Refuses a user's network that the settings rule out, or that gives the wrong shapes."""
        if self.settings.memory:
            raise InputError(
                "agent: memory needs the built-in network; remove either memory or network"
            )
        if self.settings.history:
            raise InputError(
                "agent: history needs the built-in network; remove either history or network"
            )
        if self.settings.sees_task:
            raise InputError(
                "agent: sees_task needs the built-in network; remove either sees_task or network"
            )
        if self.settings.carry == "body":
            raise InputError(
                'agent: carry = "body" needs the built-in network; remove either carry or network'
            )
        blank = jax.numpy.zeros((2, self.algorithm.inputs), np.float32)
        network: Any = self.algorithm.network
        try:
            answer = jax.eval_shape(
                lambda key: network.apply(network.init(key, blank), blank), jax.random.key(0)
            )
            shapes = answer[0].shape, answer[1].size
        except Exception as error:  # The network is the user's code.
            raise InputError(
                f"network: on observations {shaped(blank, self._shapes, np).shape}, it raised "
                f"{error!r}"
            ) from error
        if shapes != ((2, self.algorithm.actions), 2):
            raise InputError(
                f"network: apply must give [batch, {self.algorithm.actions}] outputs and [batch] "
                "values"
            )

    def for_tasks(self, tasks: Sequence[Task]) -> "PPO":
        if set(tasks) <= set(self._tasks):
            return self
        other = copy.copy(self)  # A subclass's constructor may take other arguments.
        other._bind(tasks)  # noqa: SLF001
        return other

    def resolved_settings(self) -> dict[str, Any]:
        first = self._tasks[0]
        chosen = self.settings
        is_grid = first.spec.is_grid
        reward_scale = agent_default(first.domain, "reward_scale", 1)
        defaults = {
            "shared": agent_default(first.domain, "shared", False),
            "reward_scale": 1 if chosen.normalize_rewards else reward_scale,
            "normalize_rewards": not (is_grid or chosen.reward_scale),
            "normalize_observations": chosen.normalize and not is_grid,
            # A new GRU then keeps 88% of its state at each step. At a half, a cue is soon gone.
            "memory_bias": 2 if chosen.memory else 0,
            # A grid shows its own size and layout, and there the task's numbers gained nothing.
            "sees_task": not is_grid and self._network is None,
        }
        settings = chosen.model_dump(by_alias=True)
        settings |= {name: value for name, value in defaults.items() if settings[name] is None}
        settings["normalize_observations"] &= any(self._least_deviations)
        return settings

    @property
    def _least_deviations(self) -> tuple[float, ...]:
        return least_deviations(self._tasks[-1], self._features(self._tasks[-1]))

    @property
    def has_schedule(self) -> bool:
        return self.settings.anneal

    def starting_from(self, policy: Archive) -> dict[str, Any]:
        return settings_for(policy)

    def with_settings(self, changes: Mapping[str, Any]) -> "PPO":
        other = copy.copy(self)  # Without what is cached.
        other.settings = settings = self.settings.updated(changes)
        other.rollout_steps = settings.rollout_steps
        return other

    def key_parts(self, task: Task) -> object:
        """Returns what a stored result in this task depends on."""
        subclass = None if type(self) is PPO else self
        defaults = self.algorithm.reward_scale, self._width, self._layout
        others: list[object] = [self.bounds] if self.bounds else []
        settings = ppo_settings_in_key(self.settings, self.resolved_settings())
        if self.algorithm.masked:
            others.append("masks")
        if self._action_scale:
            others.append(tuple(self._action_scale))
        return settings, self._network, defaults, subclass, jax, jaxlib, optax, *others

    @property
    def _holds_gil(self) -> bool:
        return any(task.spec.python_callback for task in self._tasks)

    @property
    def _width(self) -> int | None:
        """How many agents train side by side under `vmap`, or None for one after another."""
        on_card = 1 if self.settings.envs >= _ENVS_TO_FILL_A_CARD else ACCELERATOR_WIDTH
        by_default = on_card if is_accelerator() else None
        return None if self._holds_gil else self._batch_size or by_default

    @property
    def resources(self) -> Resources:
        holds_gil = self._holds_gil
        return Resources(
            holds_gil=holds_gil,
            uses_accelerator=not holds_gil,
            runs_side_by_side=lambda: self._width or 1,
            job_size=lambda plan: 4 * self._width if self._width else 1,
            agents_worth_a_card=self._agents_worth_a_card,
            memory_needs=self._memory_needs,
        )

    @property
    def own_network(self) -> object:
        return self._network

    def _agents_worth_a_card(self, plan: Plan | WholeStage) -> int:
        tasks = [plan.task] if isinstance(plan, WholeStage) else plan.tasks
        is_heavy = any(task.spec.costly_steps for task in tasks) or self._network is not None
        if is_heavy or self._batch_size:
            return 1
        return -(-_ENVS_WORTH_A_CARD // self.settings.envs)

    def _memory_needs(self, stages: Sequence[Task], length: int) -> Needs:
        """Estimates the bytes of a call, by the advice that would lower each part."""
        inputs = self.algorithm.inputs + self.algorithm.history.size
        sizes = np.array([inputs, *self.settings.hidden, *[3 * self.settings.memory] * 2])
        weights = int(sizes[:-1] @ sizes[1:])
        activations = self.rollout_steps * int(sizes.sum())
        bytes_a_number = 4 * (self._width or 1)  # A float32 for each agent in a call.
        lower = (
            "under [agent], lower history or" if self.settings.history else "under [agent], lower"
        )
        return {
            f"{lower} hidden": bytes_a_number * 2 * _WEIGHT_COPIES * weights,
            f"{lower} envs or horizon": bytes_a_number * 4 * activations,
        }

    @functools.cached_property
    def _features(self) -> Callable[[Task], Features]:
        """Gives a task's features. It is cached, since an image has very many variables."""
        of_task = functools.partial(
            features_of, layout=self._layout, common=self.bounds, colours=self.settings.colours
        )
        return functools.lru_cache(4)(of_task)

    def inputs(self, task: Task, variables: np.ndarray, masks: np.ndarray) -> np.ndarray:
        """Returns the network's inputs for [steps, ...] observations, as in a rollout."""
        features = self._features(task)
        if isinstance(features, OneHot) and self._is_sparse:
            return features.active(variables, np)
        return np.hstack([features.dense(variables, np), masks], dtype=np.float32)

    @property
    def _is_sparse(self) -> bool:
        """Whether one-hot features reach the network as the indices of their ones."""
        return self._network is None and self._strategy.sums_rows

    @property
    def _strategy(self) -> Strategy:
        """The arrangement of the loops for this thread's device."""
        return SIDE_BY_SIDE if self._width else ONE_AFTER_ANOTHER

    @property
    def algorithm(self) -> Algorithm:
        """The algorithm as it is compiled for this thread's device."""
        return self._algorithms(self._strategy)

    @functools.cached_property
    def _algorithms(self) -> Callable[[Strategy], Algorithm]:
        return functools.cache(self._make_algorithm)

    def _make_algorithm(self, strategy: Strategy) -> Algorithm:
        settings = self.settings
        spec = self._tasks[0].spec
        resolved = self.resolved_settings()
        inputs = feature_count(self._features(self._tasks[0]))
        continuous = spec.action_bounds is not None
        history = PastSteps.of(
            settings.history, inputs, self._outputs, spec.action_choices, continuous=continuous
        )
        network: Network | Perceptron = Perceptron(
            inputs=inputs + history.size,
            hidden=settings.hidden,
            outputs=self._outputs,
            activation=settings.activation,
            shared=resolved["shared"],
            memory=settings.memory,
            memory_bias=resolved["memory_bias"],
        )
        if self._network is not None:
            network = _HashableNetwork(self._network, self._shapes)
        return Algorithm(
            settings=settings,
            network=network,
            inputs=inputs,
            history=history,
            actions=self._outputs,
            continuous=continuous,
            reward_scale=resolved["reward_scale"],
            choices=spec.action_choices,
            masked=spec.has_masks,
            least_deviations=self._least_deviations if resolved["normalize_observations"] else (),
            scales_rewards=resolved["normalize_rewards"],
            action_bounds=widest_bounds(self._tasks) if settings.bound_weight else (),
            strategy=strategy,
        )

    def acting(self, tasks: tuple[Task, ...]) -> tuple[Algorithm, VectorEnv]:
        return self.algorithm, self.env(tasks, evaluation=False)

    def env(self, tasks: tuple[Task, ...], evaluation: bool) -> VectorEnv:
        """Returns the tasks' environment on this thread's device, for training or evaluation."""
        return self._env_on(current_device(), self._is_sparse, tasks, evaluation)

    @functools.cached_property
    def _env_on(self) -> Callable[..., VectorEnv]:
        """Makes an environment once for each device. The device is only a key of the cache."""

        def make(_: jax.Device, sparse: bool, tasks: tuple[Task, ...], evaluation: bool) -> Any:
            features = list(map(self._features, tasks))
            env = VectorEnv.of(tasks, features, sparse=sparse, evaluation=evaluation)
            return jax.device_put(env)

        return functools.lru_cache(256)(make)

    def check_plan(self, plan: Plan | WholeStage) -> None:
        check_in_rollouts(plan, self.name, self.rollout_steps)

    def session(self, start: SessionStart) -> Session:
        def first_weights(seed: np.ndarray) -> Weights:
            new = self.algorithm.new_weights(seed)._replace(action_scale=self._action_scale)
            if (shown := start.plan.task_inputs) and self.resolved_settings()["sees_task"]:
                assert isinstance(self.algorithm.network, Perceptron)
                network = self.algorithm.network.with_task_weights(new.network, len(shown.origin))
                new = new._replace(network=network, task_inputs=shown)
            if start.policy is None:
                return new
            task = start.plan.tasks[-1]
            return weights_from(start.policy, new, self.algorithm, task, self._features(task))

        loop = compiled_loop(self.algorithm, self._width, not start.plan.reports_episodes)
        return PpoSession(start, loop, self.env, first_weights)

    def policy(self, agents: Agents, task: Task) -> Archive:
        weights = jax.device_get(agents[0].training.weights)
        policy = policy_of(weights, self.algorithm, task, self._features(task))
        if self._shapes:
            policy.header.update(shapes=self._shapes)
        return policy


class _HashableNetwork:
    """Makes a user's network hashable, and gives it observations in their own shapes."""

    def __init__(self, network: Network, shapes: Shapes | None) -> None:
        self.init = jax.jit(lambda key, x: network.init(key, shaped(x, shapes, jax.numpy)))
        self.apply = lambda weights, x: network.apply(weights, shaped(x, shapes, jax.numpy))
