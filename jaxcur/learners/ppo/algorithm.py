"""PPO for one agent: acting, learning and evaluation."""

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
    Draws,
    EpisodeLog,
    Rollout,
    collect,
    collect_in_few_kernels,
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
from jaxcur.xla.indexing import repeat

_STEPS_BETWEEN_CHECKS = 32  # Under `vmap`, of whether an evaluation is over.
_LOGGED_EPISODES = 4096  # A call to `train` returns once it has logged more.
_UNROLLED_SUMS = 64  # On a GPU, each trip of a loop costs some launches of its own.


class Weights(NamedTuple):
    network: Tree
    log_std: Tree  # [actions] on the network's scale, or None where they are discrete
    # Weights mean nothing without these, so they travel together. None where they are not kept.
    input_moments: Moments | None = None
    return_moments: Moments | None = None
    action_scale: ActionScale | None = None
    task_inputs: TaskInputs | None = None  # If the network is shown each training episode's task.

    @property
    def trainable(self) -> "Weights":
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
    value_errors: Tree = None  # [envs] each episode's sum so far, if a teacher needs them
    discounted: Tree = None  # [envs] likewise of its rewards, for `return_moments`


class _Samples(NamedTuple):
    observations: jax.Array
    actions: jax.Array
    log_probs: jax.Array
    advantages: jax.Array
    returns: jax.Array
    firsts: Tree = None  # For a recurrent network, whether each begins an episode.
    tasks: TaskValue | None = None  # For a network that is shown them.


@dataclasses.dataclass(frozen=True, kw_only=True)
class Algorithm:
    """The constants that are compiled in. Each method takes a seed of two uint32 words."""

    settings: PpoSettings
    network: Network | Perceptron
    inputs: int  # The features of one observation.
    history: PastSteps
    actions: int  # The network's outputs.
    continuous: bool
    reward_scale: float
    choices: tuple[int, ...] = ()  # The size of each part of a MultiDiscrete action.
    masked: bool = False  # If so, an observation ends with a flag for each action.
    least_deviations: tuple[float, ...] = ()  # Of the inputs, if they are standardized.
    scales_rewards: bool = False
    # The least and the greatest action of any task, if the means are kept within them.
    action_bounds: tuple[tuple[float, ...], ...] = ()
    vmapped: bool = False  # Whether agents run side by side under `vmap`.

    @property
    def _optimizer(self) -> optax.GradientTransformation:
        clipping = optax.clip_by_global_norm(self.settings.max_grad_norm)
        return optax.chain(clipping, optax.scale_by_adam(eps=1e-5))

    def new_weights(self, seed: np.ndarray) -> Weights:
        if isinstance(self.network, Perceptron):
            network = self.network.new_weights(np.random.default_rng(seed))
        else:
            blank = jnp.zeros((1, self.inputs), np.float32)
            network = self.network.init(key_for(jnp.asarray(seed), 0), blank)
        return Weights(
            network,
            np.full(self.actions, np.log(self.settings.initial_std), np.float32)
            if self.continuous
            else None,
            Moments.empty(self.inputs) if self.least_deviations else None,
            Moments.empty() if self.scales_rewards else None,
        )

    def begin(
        self, env: VectorEnv, weights: Weights, seed: jax.Array, buffer: TaskBuffer | None = None
    ) -> TrainState:
        envs, key = self.settings.envs, key_for(seed, 1)
        if buffer:
            tasks = drawn_tasks(key, buffer, envs)
        else:
            tasks = TaskValue(jax.random.randint(key, (envs,), 0, len(env.limits), jnp.int32))
        started = env.start(jax.random.split(key_for(seed, 2), envs), tasks)
        sums = jnp.zeros(envs, jnp.float32) if self.scales_rewards else None
        opt_state = self._optimizer.init(weights.trainable)
        return TrainState(weights, opt_state, started, self.no_memory(envs), discounted=sums)

    def no_memory(self, envs: int) -> Tree:
        if self.history.steps:
            return jnp.zeros((envs, self.history.size), jnp.float32)
        if not (isinstance(self.network, Perceptron) and self.network.memory):
            return None
        return jnp.zeros((envs, 2 - self.network.shared, self.network.memory), jnp.float32)

    def train(
        self,
        records: bool,
        env: VectorEnv,
        now: TrainState,
        seed: jax.Array,
        updates: jax.Array,
        buffer: TaskBuffer,
    ) -> tuple[jax.Array, TrainState, EpisodeLog | None]:
        """Makes updates until a stop or a full log, and returns the next update's number first.

        `updates` holds the first update's number, the stop, and the stage's total. There is a log
        only if it `records`, which costs some 5% of the time.
        """

        act = collect_in_few_kernels if self.vmapped else collect

        def update(carry: tuple[jax.Array, TrainState, EpisodeLog | None]) -> Tree:
            number, now, log = carry
            forward = functools.partial(self.forward, now.weights)
            draws = self.draws(seed, number, buffer)
            envs, memory, rollout, last = act(
                forward, self.history, env, now.envs, now.memory, draws
            )
            now, log = self.update(now, rollout, last, seed, number, updates[2], log)
            return number + 1, now._replace(envs=envs, memory=memory), log

        def going(carry: tuple[jax.Array, TrainState, EpisodeLog | None]) -> jax.Array:
            number, _, log = carry
            return (number < updates[1]) & (log is None or log.size <= _LOGGED_EPISODES)

        capacity = _LOGGED_EPISODES + self.settings.rollout_steps
        log = EpisodeLog.empty(capacity, now.envs.task) if records else None
        return lax.while_loop(going, update, (updates[0], now, log))

    def evaluate(
        self,
        episodes: int,
        env: VectorEnv,
        weights: Weights,
        seed: jax.Array,
        tasks: TaskValue | None = None,
    ) -> tuple[jax.Array, jax.Array, jax.Array]:
        """Returns the mean return of whole episodes, their steps in all, and each one's return."""

        def play(now: Tree) -> Tree:
            envs, memory, key, totals, steps, live = now
            key, choosing, stepping = jax.random.split(key, 3)
            observations, firsts = env.observe(envs), envs.time == 0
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
        zeros = jnp.zeros(episodes, jnp.float32), jnp.zeros(episodes, jnp.int32)
        first = envs, self.no_memory(episodes), key_for(seed, 1), *zeros, jnp.ones(episodes, bool)
        several = functools.partial(repeat, _STEPS_BETWEEN_CHECKS, lambda _, now: play(now))
        body = several if self.vmapped else play
        *_, totals, steps, _ = lax.while_loop(lambda now: now[-1].any(), body, first)
        return totals.mean(), steps.sum(), totals

    def forward(
        self,
        weights: Weights,
        observations: jax.Array,
        memory: Tree = None,
        firsts: Tree = None,
        tasks: TaskValue | None = None,
    ) -> tuple[Distribution, jax.Array, Tree]:
        """Returns the policy, the values and the next memory.

        For a recurrent network, the observations are one or more steps of each environment in the
        `memory`. With a history, they are as `PastSteps.recall` gives them, and the memory is
        unused. Without `tasks`, the network acts as in the final task.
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
        """Each observation holds its features, any mask and any history, in that order."""

        def standardize(features: jax.Array) -> jax.Array:
            if not weights.input_moments:
                return features
            return standardized(features, weights.input_moments, self.least_deviations)

        features, rest = observations[:, : self.inputs], observations[:, self.inputs :]
        if not self.history.steps:
            return standardize(features), rest
        allowed, past = rest[:, : -self.history.size], rest[:, -self.history.size :]
        past = self.history.inputs(past, standardize, weights.action_scale, jnp)
        return jnp.hstack([standardize(features), past]), allowed

    def noise(self, key: jax.Array, *shape: int) -> jax.Array:
        if self.continuous:
            return jax.random.normal(key, (*shape, self.actions), jnp.float32)
        drawn = uniform(key, *shape, *[len(self.choices)] * bool(self.choices))
        # Rounding must not carry a draw past the last action that is allowed.
        return 0.99999 * drawn if self.masked or self.choices else drawn

    def draws(self, seed: jax.Array, number: jax.Array, buffer: TaskBuffer) -> Draws:
        shape = self.settings.horizon, self.settings.envs
        choosing, stepping, resetting, mixing = jax.random.split(_keys(seed, number)[0], 4)
        return Draws(
            noise=self.noise(choosing, *shape),
            step_keys=many_keys(stepping, *shape),
            reset_keys=many_keys(resetting, *shape),
            tasks=drawn_tasks(mixing, buffer, *shape),
        )

    def update(
        self,
        now: TrainState,
        rollout: Rollout,
        last_values: jax.Array,
        seed: jax.Array,
        number: jax.Array,
        total: jax.Array,
        log: EpisodeLog | None,
    ) -> tuple[TrainState, EpisodeLog | None]:
        """Learns from a rollout that began at `now`, in update `number` of the stage's `total`."""
        settings, (now, rewards) = self.settings, self._with_statistics(now, rollout)
        estimates = advantages(
            rewards * self.reward_scale,
            jnp.concatenate([rollout.values, last_values[None]]),
            rollout.ended,
            rollout.cut_values,
            gamma=settings.gamma,
            lambda_=settings.lambda_,
            unroll=_UNROLLED_SUMS if self.vmapped else 1,
        )
        sums, errors = now.value_errors, jnp.full_like(estimates, jnp.nan)
        if sums is not None:
            sums, errors = episode_sums(sums, abs(estimates), rollout.ended)
        flat, estimates = jax.tree.map(lambda x: x.reshape(-1, *x.shape[2:]), (rollout, estimates))
        policy = Distribution(flat.outputs, now.weights.action_log_std)
        samples = _Samples(
            observations=flat.observations,
            actions=flat.actions,
            log_probs=policy.log_prob(flat.actions),
            advantages=estimates,
            returns=estimates + flat.values,
            firsts=flat.firsts,
            tasks=flat.episodes[0]._replace(parameters=None) if now.weights.task_inputs else None,
        )
        rate = jnp.float32(settings.learning_rate * (1 - number / total if settings.anneal else 1))
        (weights, opt_state), losses = self._learn(
            now, samples, _keys(seed, number)[1], rate, bool(log)
        )
        if log:
            tasks = flat.episodes[0]
            columns = [*flat.episodes[1:], errors.ravel() / flat.episodes[2]]
            rows = jnp.stack([column.astype(jnp.float32) for column in columns], axis=1)
            fault = jnp.where(log.fault > 0, log.fault, first_fault(rollout))
            log = log.extended(tasks, rows, flat.ended)._replace(
                losses=losses.mean(axis=0), fault=fault
            )
        return now._replace(weights=weights, opt_state=opt_state, value_errors=sums), log

    def _with_statistics(self, now: TrainState, rollout: Rollout) -> tuple[TrainState, jax.Array]:
        """They change before the weights do, so a new task's values are never far out of scale."""
        inputs, returns = now.weights.input_moments, now.weights.return_moments
        rewards, sums = rollout.rewards, now.discounted
        if inputs:
            inputs = inputs.with_batch(
                rollout.observations[..., : self.inputs].reshape(-1, self.inputs)
            )
        if returns:
            given = rewards, rollout.ended, sums, returns, self.settings.gamma
            rewards, sums, returns = scaled_rewards(*given)
        weights = now.weights._replace(input_moments=inputs, return_moments=returns)
        return now._replace(weights=weights, discounted=sums), rewards

    def _learn(
        self, now: TrainState, samples: _Samples, key: jax.Array, rate: jax.Array, records: bool
    ) -> tuple[tuple[Weights, optax.OptState], Tree]:
        """If it `records`, it also returns `LOSSES` for each minibatch."""

        def with_moments(trainable: Weights) -> Weights:
            return now.weights._replace(network=trainable.network, log_std=trainable.log_std)

        def descend(state: tuple[Weights, optax.OptState], rows: jax.Array) -> tuple[Tree, Tree]:
            minibatch = jax.tree.map(lambda x: x.at[rows].get(mode="promise_in_bounds"), samples)
            memory = now.memory[rows[: len(rows) // settings.horizon]] if settings.memory else None

            def loss(trainable: Weights) -> Tree:
                return self._loss(with_moments(trainable), minibatch, memory)

            gradient, losses = jax.grad(loss, has_aux=True)(state[0])
            return self.descended(*state, gradient, rate), jnp.stack(losses) if records else None

        settings = self.settings
        count = settings.envs if settings.memory else settings.rollout_steps
        orders = jax.vmap(functools.partial(shuffled, count))(
            jax.random.split(key, settings.epochs)
        )
        minibatches = orders.reshape(settings.epochs * settings.minibatches, -1)
        if settings.memory:  # Each has all steps of some environments, in order of time.
            offsets = jnp.arange(0, settings.rollout_steps, settings.envs, jnp.uint32)
            minibatches = (offsets[None, :, None] + minibatches[:, None]).reshape(
                len(minibatches), -1
            )
        (trained, opt_state), losses = lax.scan(
            descend, (now.weights.trainable, now.opt_state), minibatches
        )
        return (with_moments(trained), opt_state), losses

    def descended(
        self, trainable: Weights, opt_state: optax.OptState, gradient: Weights, rate: Tree
    ) -> tuple[Weights, optax.OptState]:
        changes, opt_state = self._optimizer.update(gradient, opt_state)
        return jax.tree.map(lambda w, change: w - rate * change, trainable, changes), opt_state

    def _loss(
        self, weights: Weights, samples: _Samples, memory: Tree = None
    ) -> tuple[jax.Array, Tree]:
        settings, gains = self.settings, samples.advantages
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


def _keys(seed: jax.Array, number: jax.Array) -> jax.Array:
    """An update's keys, for acting and for shuffling."""
    return jax.random.split(jax.random.fold_in(key_for(seed, 3), number))
