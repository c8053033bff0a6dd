"""PPO for one agent: acting, learning and evaluation.

`Algorithm.train` is the whole method. It repeats two steps: play `horizon` steps in each of `envs`
environments, and then `update` the weights by a few epochs of gradient descent on that rollout.

Every method is pure, and `session.py` compiles and batches them. A `seed` is uint32 [2].
"""

import dataclasses
import functools
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import optax
from jax import lax

from jaxcur.learners.inputs import PastSteps
from jaxcur.learners.plan import TaskInputs
from jaxcur.learners.ppo.network import ActionScale, Network, Perceptron
from jaxcur.learners.ppo.objective import (
    RULED_OUT,
    Distribution,
    Moments,
    advantages,
    bound_loss,
    by_choice,
    clipped_objective,
    episode_sums,
    scaled_rewards,
    standardized,
)
from jaxcur.learners.ppo.rollout import (
    ONE_AFTER_ANOTHER,
    Draws,
    EpisodeLog,
    Rollout,
    Strategy,
    drawn_tasks,
    evaluation_keys,
    first_fault,
    key_for,
    many_keys,
    shuffled,
    uniform,
)
from jaxcur.learners.ppo.settings import PpoSettings
from jaxcur.learners.ppo.vector_env import Envs, VectorEnv
from jaxcur.tasks.buffer import TaskBuffer, TaskValue
from jaxcur.xla.arrays import Tree

_LOGGED_EPISODES = 4096  # A call to `train` returns once it has logged more.


class Weights(NamedTuple):
    """All that an agent needs in order to act."""

    network: Tree
    log_std: Tree  # [actions] on the network's scale, or None where they are discrete
    # The network means nothing without the rest, so they travel together. Each is None if unused.
    input_moments: Moments | None = None
    return_moments: Moments | None = None
    action_scale: ActionScale | None = None
    task_inputs: TaskInputs | None = None  # If the network is shown each training episode's task.

    @property
    def trainable(self) -> "Weights":
        """The part that gradient descent changes."""
        return Weights(self.network, self.log_std)

    @property
    def action_log_std(self) -> Tree:
        """`log_std` in the units of the task's actions."""
        if self.action_scale is None:
            return self.log_std
        return self.log_std + jnp.log(self.action_scale.unit)


class TrainState(NamedTuple):
    """All that changes within a stage."""

    weights: Weights
    opt_state: optax.OptState
    envs: Envs
    memory: Tree = None  # [envs, bodies, units] of a recurrent network, or the `PastSteps`
    value_errors: Tree = None  # [envs] each episode's sum of |advantage|, if a teacher needs it
    discounted: Tree = None  # [envs] each episode's discounted rewards so far, for `return_moments`


class _Samples(NamedTuple):
    """A rollout as the data of an update. Fields [samples, ...]"""

    observations: jax.Array
    actions: jax.Array
    log_probs: jax.Array
    advantages: jax.Array
    returns: jax.Array
    firsts: Tree = None  # For a recurrent network, whether each begins an episode.
    tasks: TaskValue | None = None  # For a network that is shown each sample's task.


@dataclasses.dataclass(frozen=True, kw_only=True)
class Algorithm:
    """PPO's steps. The fields are the constants that are compiled into them."""

    settings: PpoSettings
    network: Network | Perceptron
    inputs: int  # The features of one observation.
    history: PastSteps
    actions: int  # The network's outputs.
    continuous: bool
    reward_scale: float
    choices: tuple[int, ...] = ()  # The size of each part of a MultiDiscrete action.
    masked: bool = False  # If so, an observation ends with a flag for each action.
    least_deviations: tuple[float, ...] = ()  # For each input, if the inputs are standardized.
    scales_rewards: bool = False
    # The least and the greatest action of any task, if the means are kept within them.
    action_bounds: tuple[tuple[float, ...], ...] = ()
    strategy: Strategy = ONE_AFTER_ANOTHER

    @property
    def _optimizer(self) -> optax.GradientTransformation:
        clipping = optax.clip_by_global_norm(self.settings.max_grad_norm)
        return optax.chain(clipping, optax.scale_by_adam(eps=1e-5))

    def new_weights(self, seed: np.ndarray) -> Weights:
        """Returns the weights of an untrained agent."""
        if isinstance(self.network, Perceptron):
            network = self.network.new_weights(np.random.default_rng(seed))
        else:
            blank = jnp.zeros((1, self.inputs), np.float32)
            network = self.network.init(key_for(jnp.asarray(seed), 0), blank)
        log_std = np.full(self.actions, np.log(self.settings.initial_std), np.float32)
        return Weights(
            network=network,
            log_std=log_std if self.continuous else None,
            input_moments=Moments.empty(self.inputs) if self.least_deviations else None,
            return_moments=Moments.empty() if self.scales_rewards else None,
        )

    def begin(
        self, env: VectorEnv, weights: Weights, seed: jax.Array, buffer: TaskBuffer | None = None
    ) -> TrainState:
        """Starts a stage, with a new optimizer and a new episode in each environment.

        The first tasks are drawn from `buffer`, or else uniformly from the environment's tasks.
        """
        envs = self.settings.envs
        key = key_for(seed, 1)
        if buffer:
            tasks = drawn_tasks(key, buffer, envs)
        else:
            tasks = TaskValue(jax.random.randint(key, (envs,), 0, len(env.limits), jnp.int32))
        started = env.start(jax.random.split(key_for(seed, 2), envs), tasks)
        sums = jnp.zeros(envs, jnp.float32) if self.scales_rewards else None
        opt_state = self._optimizer.init(weights.trainable)
        return TrainState(weights, opt_state, started, self.no_memory(envs), discounted=sums)

    def no_memory(self, envs: int) -> Tree:
        """Returns the memory at the start of an episode, or None for an agent that has none."""
        if self.history.steps:
            return jnp.zeros((envs, self.history.size), jnp.float32)
        if not (isinstance(self.network, Perceptron) and self.network.memory):
            return None
        return jnp.zeros((envs, self.network.bodies, self.network.memory), jnp.float32)

    def train(
        self,
        records: bool,
        env: VectorEnv,
        state: TrainState,
        seed: jax.Array,
        updates: jax.Array,
        buffer: TaskBuffer,
    ) -> tuple[jax.Array, TrainState, EpisodeLog | None]:
        """Alternates rollouts and updates, until the stop or until the log is full.

        Args:
          records: Whether to log the episodes that end, which costs some 5% of the time.
          env: The tasks' environment.
          state: From `begin`, or from an earlier call.
          seed: The agent's seed in this stage.
          updates: int32 [3] the first update's number, the stop, and the stage's total.
          buffer: What each new episode's task is drawn from.

        Returns:
          The next update's number, the new state, and the log if there is one.
        """

        def act_and_learn(carry: tuple[jax.Array, TrainState, EpisodeLog | None]) -> Tree:
            number, state, log = carry
            forward = functools.partial(self.forward, state.weights)
            draws = self.draws(seed, number, buffer)
            envs, memory, rollout, last_values = self.strategy.collect(
                forward, self.history, env, state.envs, state.memory, draws
            )
            state, log = self.update(state, rollout, last_values, seed, number, updates[2], log)
            return number + 1, state._replace(envs=envs, memory=memory), log

        def goes_on(carry: tuple[jax.Array, TrainState, EpisodeLog | None]) -> jax.Array:
            number, _, log = carry
            return (number < updates[1]) & (log is None or log.size <= _LOGGED_EPISODES)

        capacity = _LOGGED_EPISODES + self.settings.rollout_steps
        log = EpisodeLog.empty(capacity, state.envs.task) if records else None
        return lax.while_loop(goes_on, act_and_learn, (updates[0], state, log))

    def evaluate(
        self,
        episodes: int,
        env: VectorEnv,
        weights: Weights,
        seed: jax.Array,
        tasks: TaskValue | None = None,
    ) -> tuple[jax.Array, jax.Array, jax.Array]:
        """Plays one whole episode in each of `episodes` environments, without learning.

        Returns:
          The mean return, the steps in all, and the [episodes] returns.
        """

        def play(carry: Tree) -> Tree:
            envs, memory, key, totals, steps, live = carry
            key, choosing, stepping = jax.random.split(key, 3)
            observations = env.observe(envs)
            firsts = envs.time == 0
            observations, memory = self.history.recall(observations, memory, firsts, jnp)
            policy, _, memory = self.forward(weights, observations, memory, firsts)
            drawn = policy.act(self.noise(choosing, episodes))
            actions = policy.most_likely() if self.settings.deterministic else drawn
            memory = self.history.with_actions(memory, env.clipped(envs, actions), jnp)
            envs, (rewards, terminal, cut) = env.step(envs, many_keys(stepping, episodes), actions)
            totals += jnp.where(live, rewards, 0)
            return envs, memory, key, totals, steps + live, live & ~terminal & ~cut

        tasks = tasks or TaskValue(jnp.zeros(episodes, jnp.int32))
        envs = env.start(evaluation_keys(seed, episodes), tasks)
        totals = jnp.zeros(episodes, jnp.float32)
        steps = jnp.zeros(episodes, jnp.int32)
        memory = self.no_memory(episodes)
        first = envs, memory, key_for(seed, 1), totals, steps, jnp.ones(episodes, bool)
        *_, totals, steps, _ = self.strategy.play_out(lambda carry: carry[-1].any(), play, first)
        return totals.mean(), steps.sum(), totals

    def forward(
        self,
        weights: Weights,
        observations: jax.Array,
        memory: Tree = None,
        firsts: Tree = None,
        tasks: TaskValue | None = None,
    ) -> tuple[Distribution, jax.Array, Tree]:
        """Passes observations through the network.

        Args:
          weights: The agent's weights.
          observations: [batch, ...] as `PastSteps.recall` gives them. For a recurrent network,
            these are one or more steps of each environment, in order of time.
          memory: [envs, bodies, units] for a recurrent network. Any other leaves it unchanged.
          firsts: [batch] whether each observation begins an episode, for a recurrent network.
          tasks: Each observation's task. By default, the network acts as in the final task.

        Returns:
          The policy, the [batch] values, and the next memory.
        """
        observations, allowed = self._inputs_and_mask(weights, observations)
        shown = []
        if weights.task_inputs and tasks:
            shown = [weights.task_inputs.for_policy(tasks), weights.task_inputs.for_critic(tasks)]
        if not isinstance(self.network, Perceptron):
            outputs, values = self.network.apply(weights.network, observations)
        elif not self.network.memory:
            outputs, values = self.network.apply(weights.network, observations, shown)
        else:
            outputs, values, memory = self.network.unroll(
                weights.network, observations, memory, firsts.reshape(-1, len(memory)), shown
            )
        outputs = outputs.astype(jnp.float32)
        outputs = jnp.where(allowed > 0, outputs, RULED_OUT) if self.masked else outputs
        if scale := weights.action_scale:
            outputs = scale.centre[None] + scale.unit[None] * outputs
        policy = Distribution(by_choice(outputs, self.choices), weights.action_log_std)
        return policy, values.reshape(len(observations)).astype(jnp.float32), memory

    def _inputs_and_mask(
        self, weights: Weights, observations: jax.Array
    ) -> tuple[jax.Array, jax.Array]:
        """Splits observations, which hold features, any mask and any history, in that order."""

        def standardize(features: jax.Array) -> jax.Array:
            if not weights.input_moments:
                return features
            return standardized(features, weights.input_moments, self.least_deviations)

        features = observations[:, : self.inputs]
        rest = observations[:, self.inputs :]
        if not self.history.steps:
            return standardize(features), rest
        allowed = rest[:, : -self.history.size]
        past = rest[:, -self.history.size :]
        past = self.history.inputs(past, standardize, weights.action_scale, jnp)
        return jnp.hstack([standardize(features), past]), allowed

    def noise(self, key: jax.Array, *shape: int) -> jax.Array:
        """Returns the random numbers that `Distribution.act` takes, for `shape` states."""
        if self.continuous:
            return jax.random.normal(key, (*shape, self.actions), jnp.float32)
        drawn = uniform(key, *shape, len(self.choices)) if self.choices else uniform(key, *shape)
        # Rounding must not carry a draw past the last action that is allowed.
        return 0.99999 * drawn if self.masked or self.choices else drawn

    def draws(self, seed: jax.Array, number: jax.Array, buffer: TaskBuffer) -> Draws:
        """Returns all random numbers of the rollout before update `number`."""
        shape = self.settings.horizon, self.settings.envs
        choosing, stepping, resetting, mixing = jax.random.split(_update_keys(seed, number)[0], 4)
        return Draws(
            noise=self.noise(choosing, *shape),
            step_keys=many_keys(stepping, *shape),
            reset_keys=many_keys(resetting, *shape),
            tasks=drawn_tasks(mixing, buffer, *shape),
        )

    def update(
        self,
        state: TrainState,
        rollout: Rollout,
        last_values: jax.Array,
        seed: jax.Array,
        number: jax.Array,
        total: jax.Array,
        log: EpisodeLog | None,
    ) -> tuple[TrainState, EpisodeLog | None]:
        """Estimates a rollout's advantages, learns from them, and logs the episodes that ended.

        Args:
          state: The state in which the rollout began. Its `envs` and `memory` are not advanced.
          rollout: The experience.
          last_values: [envs] the values of the states after the rollout.
          seed: The agent's seed in this stage.
          number: This update's number, from 0.
          total: The stage's number of updates, over which the learning rate may anneal.
          log: The log to extend, or None.
        """
        settings = self.settings
        state, rewards = self._with_statistics(state, rollout)
        estimates = advantages(
            rewards * self.reward_scale,
            jnp.concatenate([rollout.values, last_values[None]]),
            rollout.ended,
            rollout.cut_values,
            gamma=settings.gamma,
            lambda_=settings.lambda_,
            unroll=self.strategy.unrolled_sums,
        )
        sums = state.value_errors
        errors = jnp.full_like(estimates, jnp.nan)
        if sums is not None:
            sums, errors = episode_sums(sums, abs(estimates), rollout.ended)
        flat, estimates = jax.tree.map(lambda x: x.reshape(-1, *x.shape[2:]), (rollout, estimates))
        policy = Distribution(flat.outputs, state.weights.action_log_std)
        tasks, *outcomes = flat.episodes
        samples = _Samples(
            observations=flat.observations,
            actions=flat.actions,
            log_probs=policy.log_prob(flat.actions),
            advantages=estimates,
            returns=estimates + flat.values,
            firsts=flat.firsts,
            tasks=tasks._replace(parameters=None) if state.weights.task_inputs else None,
        )
        rate = jnp.float32(settings.learning_rate * (1 - number / total if settings.anneal else 1))
        (weights, opt_state), losses = self._learn(
            state, samples, _update_keys(seed, number)[1], rate, bool(log)
        )
        if log:
            columns = [*outcomes, errors.ravel() / flat.episodes.lengths]
            rows = jnp.stack([column.astype(jnp.float32) for column in columns], axis=1)
            fault = jnp.where(log.fault > 0, log.fault, first_fault(rollout))
            log = log.extended(tasks, rows, flat.ended)
            log = log._replace(losses=losses.mean(axis=0), fault=fault)
        return state._replace(weights=weights, opt_state=opt_state, value_errors=sums), log

    def _with_statistics(self, state: TrainState, rollout: Rollout) -> tuple[TrainState, jax.Array]:
        """Adds a rollout to the running moments, and also returns its rewards on their scale.

        The moments change before the weights do, so a new task's values are never far out of scale.
        """
        weights = state.weights
        rewards = rollout.rewards
        if moments := weights.input_moments:
            features = rollout.observations[..., : self.inputs].reshape(-1, self.inputs)
            weights = weights._replace(input_moments=moments.with_batch(features))
        if moments := weights.return_moments:
            rewards, discounted, moments = scaled_rewards(
                rewards, rollout.ended, state.discounted, moments, self.settings.gamma
            )
            weights = weights._replace(return_moments=moments)
            state = state._replace(discounted=discounted)
        return state._replace(weights=weights), rewards

    def _learn(
        self, state: TrainState, samples: _Samples, key: jax.Array, rate: jax.Array, records: bool
    ) -> tuple[tuple[Weights, optax.OptState], Tree]:
        """Descends on shuffled minibatches. With `records`, also returns each batch's `LOSSES`."""

        def with_moments(trainable: Weights) -> Weights:
            return state.weights._replace(network=trainable.network, log_std=trainable.log_std)

        def descend(carry: tuple[Weights, optax.OptState], rows: jax.Array) -> tuple[Tree, Tree]:
            minibatch = jax.tree.map(lambda x: x.at[rows].get(mode="promise_in_bounds"), samples)
            memory = (
                state.memory[rows[: len(rows) // settings.horizon]] if settings.memory else None
            )

            def loss(trainable: Weights) -> Tree:
                return self._loss(with_moments(trainable), minibatch, memory)

            gradient, losses = jax.grad(loss, has_aux=True)(carry[0])
            return self.descended(*carry, gradient, rate), jnp.stack(losses) if records else None

        settings = self.settings
        count = settings.envs if settings.memory else settings.rollout_steps
        epoch_keys = jax.random.split(key, settings.epochs)
        orders = jax.vmap(functools.partial(shuffled, count))(epoch_keys)
        minibatches = orders.reshape(settings.epochs * settings.minibatches, -1)
        if settings.memory:  # A minibatch has all steps of some environments, in order of time.
            offsets = jnp.arange(0, settings.rollout_steps, settings.envs, jnp.uint32)
            rows = offsets[None, :, None] + minibatches[:, None]
            minibatches = rows.reshape(len(minibatches), -1)
        (trained, opt_state), losses = lax.scan(
            descend, (state.weights.trainable, state.opt_state), minibatches
        )
        return (with_moments(trained), opt_state), losses

    def descended(
        self, trainable: Weights, opt_state: optax.OptState, gradient: Weights, rate: Tree
    ) -> tuple[Weights, optax.OptState]:
        """Takes one step of Adam, with the gradient clipped, at the learning rate `rate`."""
        changes, opt_state = self._optimizer.update(gradient, opt_state)
        return jax.tree.map(lambda w, change: w - rate * change, trainable, changes), opt_state

    def _loss(
        self, weights: Weights, samples: _Samples, memory: Tree = None
    ) -> tuple[jax.Array, Tree]:
        """Returns equation 9 of the PPO paper as a loss to minimize, and its terms as `LOSSES`."""
        settings = self.settings
        gains = samples.advantages
        policy, values, _ = self.forward(
            weights, samples.observations, memory, samples.firsts, samples.tasks
        )
        standardized = (gains - gains.mean()) / (gains.std(ddof=1) + 1e-8)
        log_ratios = policy.log_prob(samples.actions) - samples.log_probs
        value_loss = ((values - samples.returns) ** 2).mean()
        objective = clipped_objective(log_ratios, standardized, settings.clip)
        entropy = policy.entropy()
        total = settings.value_weight * value_loss - objective - settings.entropy * entropy
        if self.action_bounds:
            low, high = jnp.array(self.action_bounds, jnp.float32)
            unit = weights.action_scale.unit if weights.action_scale else jnp.ones_like(low)
            total += settings.bound_weight * bound_loss(policy.outputs, low, high, unit)
        return total, (-objective, value_loss, entropy)


def _update_keys(seed: jax.Array, number: jax.Array) -> jax.Array:
    """Returns an update's two keys: one for acting, and one for shuffling."""
    return jax.random.split(jax.random.fold_in(key_for(seed, 3), number))
