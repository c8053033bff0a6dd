"""PPO for one agent: acting, learning and evaluation."""

import dataclasses
import functools
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import optax
from jax import lax

from jaxcur.learners.ppo.draws import drawn_tasks, key_for, many_keys, shuffled, uniform
from jaxcur.learners.ppo.network import Network, Perceptron
from jaxcur.learners.ppo.objective import Distribution, advantages, clipped_objective, episode_sums
from jaxcur.learners.ppo.settings import PpoSettings
from jaxcur.learners.ppo.vector_env import Envs, VectorEnv
from jaxcur.learners.session import EPISODE_COLUMNS
from jaxcur.xla.arrays import Tree
from jaxcur.xla.indexing import repeat

_STEPS_BETWEEN_CHECKS = 32  # Under `vmap`, of whether an evaluation is over.
_LOGGED_EPISODES = 4096  # A call to `train` returns once it has logged more.
LOSSES = ("policy_loss", "value_loss", "entropy")


class Weights(NamedTuple):
    network: Tree
    log_std: Tree  # [actions], or None where they are discrete


class TrainState(NamedTuple):
    """All that changes within a stage."""

    weights: Weights
    opt_state: optax.OptState
    envs: Envs
    memory: Tree = None  # [envs, bodies, units] of a recurrent network
    value_errors: Tree = None  # [envs] each episode's sum so far, if a teacher needs them


class EpisodeLog(NamedTuple):
    rows: jax.Array  # [capacity, columns] for `Episodes.from_rows`
    size: jax.Array  # [] the rows in use
    losses: jax.Array  # The means of `LOSSES` in the last update.

    def extended(self, rows: jax.Array, ended: jax.Array) -> "EpisodeLog":
        """Appends the rows at which `ended` is true."""
        # On a CPU a sort is cheaper than a scatter. The other rows land past `size`.
        first = rows[jnp.argsort(~ended, stable=True)]
        updated = lax.dynamic_update_slice_in_dim(self.rows, first, self.size, axis=0)
        return self._replace(rows=updated, size=self.size + ended.sum(dtype=jnp.int32))


class _Samples(NamedTuple):
    observations: jax.Array
    actions: jax.Array
    log_probs: jax.Array
    advantages: jax.Array
    returns: jax.Array
    firsts: Tree = None  # For a recurrent network, whether each begins an episode.


@dataclasses.dataclass(frozen=True, kw_only=True)
class Algorithm:
    """The constants that are compiled in. Each method takes a seed of two uint32 words."""

    settings: PpoSettings
    network: Network | Perceptron
    inputs: int
    actions: int
    continuous: bool
    reward_scale: float
    vmapped: bool = False  # Whether agents run side by side under `vmap`.

    @property
    def _optimizer(self) -> optax.GradientTransformation:
        clipping = optax.clip_by_global_norm(self.settings.max_grad_norm)
        return optax.chain(clipping, optax.scale_by_adam(eps=1e-5))

    def new_weights(self, seed: np.ndarray) -> Weights:
        log_std = np.zeros(self.actions, np.float32) if self.continuous else None
        if isinstance(self.network, Perceptron):
            return Weights(self.network.new_weights(np.random.default_rng(seed)), log_std)
        blank = jnp.zeros((1, self.inputs), np.float32)
        return Weights(self.network.init(key_for(jnp.asarray(seed), 0), blank), log_std)

    def begin(
        self, env: VectorEnv, weights: Weights, seed: jax.Array, task_probs: jax.Array | None = None
    ) -> TrainState:
        envs, tasks = self.settings.envs, len(env.limits)
        drawn = (
            jax.random.randint(key_for(seed, 1), (envs,), 0, tasks, jnp.int32) if tasks > 1 else 0
        )
        if task_probs is not None:
            drawn = drawn_tasks(key_for(seed, 1), task_probs, envs)
        started = env.start(
            jax.random.split(key_for(seed, 2), envs), jnp.full(envs, drawn, jnp.int32)
        )
        return TrainState(weights, self._optimizer.init(weights), started, self._no_memory(envs))

    def _no_memory(self, envs: int) -> Tree:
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
        task_probs: jax.Array,
    ) -> tuple[jax.Array, TrainState, EpisodeLog | None]:
        """Makes updates until a stop or a full log, and returns the next update's number first.

        `updates` holds the first update's number, the stop, and the stage's total. There is a log
        only if it `records`, which costs some 5% of the time.
        """

        def update(carry: tuple[jax.Array, TrainState, EpisodeLog | None]) -> Tree:
            number, now, log = carry
            acting, shuffling = jax.random.split(jax.random.fold_in(key_for(seed, 3), number))
            after, samples, log = self._collect(env, now, acting, task_probs, log)
            left = 1 - number / updates[2] if self.settings.anneal else 1
            rate = jnp.float32(self.settings.learning_rate * left)
            (weights, opt_state), losses = self._learn(now, samples, shuffling, rate, records)
            log = log and log._replace(losses=losses.mean(axis=0))
            return number + 1, after._replace(weights=weights, opt_state=opt_state), log

        def going(carry: tuple[jax.Array, TrainState, EpisodeLog | None]) -> jax.Array:
            number, _, log = carry
            return (number < updates[1]) & (log is None or log.size <= _LOGGED_EPISODES)

        rows = jnp.zeros(
            (_LOGGED_EPISODES + self.settings.rollout_steps, EPISODE_COLUMNS), jnp.float32
        )
        log = (
            EpisodeLog(rows, jnp.int32(0), jnp.zeros(len(LOSSES), jnp.float32)) if records else None
        )
        return lax.while_loop(going, update, (updates[0], now, log))

    def evaluate(
        self, episodes: int, env: VectorEnv, weights: Weights, seed: jax.Array
    ) -> tuple[jax.Array, jax.Array]:
        """Returns the mean return of whole episodes, and their steps in all."""

        def play(now: Tree) -> Tree:
            envs, memory, key, totals, steps, live = now
            key, choosing, stepping = jax.random.split(key, 3)
            policy, _, memory = self.forward(weights, env.observe(envs), memory, envs.time == 0)
            drawn = policy.act(self._noise(choosing, episodes))
            actions = policy.most_likely() if self.settings.deterministic else drawn
            envs, (rewards, terminal, cut, _) = env.step(
                envs, many_keys(stepping, episodes), actions
            )
            totals += jnp.where(live, rewards, 0)
            return envs, memory, key, totals, steps + live, live & ~terminal & ~cut

        envs = env.start(
            jax.random.split(key_for(seed, 0), episodes), jnp.zeros(episodes, jnp.int32)
        )
        zeros = jnp.zeros(episodes, jnp.float32), jnp.zeros(episodes, jnp.int32)
        first = envs, self._no_memory(episodes), key_for(seed, 1), *zeros, jnp.ones(episodes, bool)
        stretch = functools.partial(repeat, _STEPS_BETWEEN_CHECKS, lambda _, now: play(now))
        body = stretch if self.vmapped else play
        *_, totals, steps, _ = lax.while_loop(lambda now: now[-1].any(), body, first)
        return totals.mean(), steps.sum()

    def forward(
        self, weights: Weights, observations: jax.Array, memory: Tree = None, firsts: Tree = None
    ) -> tuple[Distribution, jax.Array, Tree]:
        """With a `memory`, the observations are one or more steps of each of its environments."""
        if memory is None:
            outputs, values = self.network.apply(weights.network, observations)
        else:
            assert isinstance(self.network, Perceptron)
            steps = observations, memory, firsts.reshape(-1, len(memory))
            outputs, values, memory = self.network.unroll(weights.network, *steps)
        policy = Distribution(outputs.astype(jnp.float32), weights.log_std)
        return policy, values.reshape(len(observations)).astype(jnp.float32), memory

    def _noise(self, key: jax.Array, *shape: int) -> jax.Array:
        if self.continuous:
            return jax.random.normal(key, (*shape, self.actions), jnp.float32)
        return uniform(key, *shape)

    def _collect(
        self,
        env: VectorEnv,
        now: TrainState,
        key: jax.Array,
        task_probs: jax.Array,
        log: EpisodeLog | None,
    ) -> tuple[TrainState, _Samples, EpisodeLog | None]:
        settings, forward = self.settings, functools.partial(self.forward, now.weights)
        shape = settings.horizon, settings.envs

        def value_of(envs: Envs, memory: Tree) -> jax.Array:
            return forward(env.observe(envs), memory, envs.time == 0)[1]

        def act(carry: tuple[Envs, Tree], draws: tuple[jax.Array, ...]) -> Tree:
            (envs, memory), (noise, step_keys, reset_keys, tasks) = carry, draws
            observations, firsts = env.observe(envs), None if memory is None else envs.time == 0
            policy, values, memory = forward(observations, memory, firsts)
            actions = policy.act(noise)
            envs, (rewards, terminal, cut, success) = env.step(envs, step_keys, actions)
            # A time limit is no terminal state, so the state that it cuts off has a value.
            cut_values = lax.cond(
                cut.any(),
                lambda: jnp.where(cut, value_of(envs, memory), 0),
                lambda: jnp.zeros_like(values),
            )
            ended = terminal | cut
            seen = observations, actions, policy.outputs, values, rewards, ended, cut_values
            episodes = env.drawn(envs), envs.total, envs.time, success, terminal
            return (env.auto_reset(envs, ended, reset_keys, tasks), memory), (
                seen,
                firsts,
                episodes,
            )

        choosing, stepping, resetting, mixing = jax.random.split(key, 4)
        draws = (
            self._noise(choosing, *shape),
            many_keys(stepping, *shape),
            many_keys(resetting, *shape),
            drawn_tasks(mixing, task_probs, *shape),
        )
        (envs, memory), (seen, firsts, episodes) = lax.scan(act, (now.envs, now.memory), draws)
        observations, actions, outputs, values, rewards, ended, cut_values = seen
        estimates = advantages(
            rewards * self.reward_scale,
            jnp.concatenate([values, value_of(envs, memory)[None]]),
            ended,
            cut_values,
            gamma=settings.gamma,
            lambda_=settings.lambda_,
        )
        sums, errors = now.value_errors, jnp.full(shape, jnp.nan, jnp.float32)
        if sums is not None:
            sums, errors = episode_sums(sums, abs(estimates), ended)
        episodes = *episodes, errors / episodes[2]
        observations, actions, outputs, estimates, values = (
            x.reshape(-1, *x.shape[2:]) for x in (observations, actions, outputs, estimates, values)
        )
        log_probs = Distribution(outputs, now.weights.log_std).log_prob(actions)
        rows = jnp.stack([column.ravel().astype(jnp.float32) for column in episodes], axis=1)
        samples = _Samples(
            observations,
            actions,
            log_probs,
            estimates,
            estimates + values,
            None if firsts is None else firsts.ravel(),
        )
        return (
            now._replace(envs=envs, memory=memory, value_errors=sums),
            samples,
            log and log.extended(rows, ended.ravel()),
        )

    def _learn(
        self, now: TrainState, samples: _Samples, key: jax.Array, rate: jax.Array, records: bool
    ) -> tuple[tuple[Weights, optax.OptState], Tree]:
        """If it `records`, it also returns `LOSSES` for each minibatch."""

        def descend(state: tuple[Weights, optax.OptState], rows: jax.Array) -> tuple[Tree, Tree]:
            minibatch = jax.tree.map(lambda x: x.at[rows].get(mode="promise_in_bounds"), samples)
            memory = (
                None if now.memory is None else now.memory[rows[: len(rows) // settings.horizon]]
            )
            gradient, losses = jax.grad(self._loss, has_aux=True)(state[0], minibatch, memory)
            changes, opt_state = self._optimizer.update(gradient, state[1])
            weights = jax.tree.map(lambda w, change: w - rate * change, state[0], changes)
            return (weights, opt_state), jnp.stack(losses) if records else None

        settings = self.settings
        count = settings.rollout_steps if now.memory is None else settings.envs
        orders = jax.vmap(functools.partial(shuffled, count))(
            jax.random.split(key, settings.epochs)
        )
        minibatches = orders.reshape(settings.epochs * settings.minibatches, -1)
        if now.memory is not None:  # Each has all steps of some environments, in order of time.
            offsets = jnp.arange(0, settings.rollout_steps, settings.envs, jnp.uint32)
            minibatches = (offsets[None, :, None] + minibatches[:, None]).reshape(
                len(minibatches), -1
            )
        return lax.scan(descend, (now.weights, now.opt_state), minibatches)

    def _loss(
        self, weights: Weights, samples: _Samples, memory: Tree = None
    ) -> tuple[jax.Array, Tree]:
        settings, gains = self.settings, samples.advantages
        policy, values, _ = self.forward(weights, samples.observations, memory, samples.firsts)
        standardized = (gains - gains.mean()) / (gains.std(ddof=1) + 1e-8)
        log_ratios = policy.log_prob(samples.actions) - samples.log_probs
        value_loss = ((values - samples.returns) ** 2).mean()
        objective, entropy = (
            clipped_objective(log_ratios, standardized, settings.clip),
            policy.entropy(),
        )
        total = settings.value_weight * value_loss - objective - settings.entropy * entropy
        return total, (-objective, value_loss, entropy)
