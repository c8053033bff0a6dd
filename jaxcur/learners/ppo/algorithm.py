"""PPO for one agent: acting, learning and evaluation."""

import dataclasses
import functools
import math
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import optax
from jax import lax

from jaxcur.domains.tracing import random_key
from jaxcur.learners.ppo.network import Network, Perceptron
from jaxcur.learners.ppo.objective import Distribution, advantages, clipped_objective
from jaxcur.learners.ppo.settings import PpoSettings
from jaxcur.learners.ppo.vector_env import Envs, VectorEnv
from jaxcur.learners.session import EPISODE_COLUMNS
from jaxcur.xla.arrays import Tree
from jaxcur.xla.hashing import mix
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
        return Weights(self.network.init(_key(jnp.asarray(seed), 0), blank), log_std)

    def begin(
        self, env: VectorEnv, weights: Weights, seed: jax.Array, task_probs: jax.Array | None = None
    ) -> TrainState:
        envs, tasks = self.settings.envs, len(env.limits)
        drawn = jax.random.randint(_key(seed, 1), (envs,), 0, tasks, jnp.int32) if tasks > 1 else 0
        if task_probs is not None:
            drawn = _drawn_tasks(_key(seed, 1), task_probs, envs)
        started = env.start(jax.random.split(_key(seed, 2), envs), jnp.full(envs, drawn, jnp.int32))
        return TrainState(weights, self._optimizer.init(weights), started)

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
            acting, shuffling = jax.random.split(jax.random.fold_in(_key(seed, 3), number))
            envs, samples, log = self._collect(env, now, acting, task_probs, log)
            left = 1 - number / updates[2] if self.settings.anneal else 1
            rate = jnp.float32(self.settings.learning_rate * left)
            learned, losses = self._learn(now, samples, shuffling, rate, records)
            log = log and log._replace(losses=losses.mean(axis=0))
            return number + 1, TrainState(*learned, envs), log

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

        def play(now: tuple[Envs, jax.Array, jax.Array, jax.Array, jax.Array]) -> Tree:
            envs, key, totals, steps, live = now
            key, choosing, stepping = jax.random.split(key, 3)
            policy, _ = self.forward(weights, env.observe(envs))
            drawn = policy.act(self._noise(choosing, episodes))
            actions = policy.most_likely() if self.settings.deterministic else drawn
            envs, (rewards, terminal, cut, _) = env.step(envs, _keys(stepping, episodes), actions)
            totals += jnp.where(live, rewards, 0)
            return envs, key, totals, steps + live, live & ~terminal & ~cut

        envs = env.start(jax.random.split(_key(seed, 0), episodes), jnp.zeros(episodes, jnp.int32))
        zeros = jnp.zeros(episodes, jnp.float32), jnp.zeros(episodes, jnp.int32)
        first = envs, _key(seed, 1), *zeros, jnp.ones(episodes, bool)
        stretch = functools.partial(repeat, _STEPS_BETWEEN_CHECKS, lambda _, now: play(now))
        body = stretch if self.vmapped else play
        _, _, totals, steps, _ = lax.while_loop(lambda now: now[-1].any(), body, first)
        return totals.mean(), steps.sum()

    def forward(self, weights: Weights, observations: jax.Array) -> tuple[Distribution, jax.Array]:
        outputs, values = self.network.apply(weights.network, observations)
        policy = Distribution(outputs.astype(jnp.float32), weights.log_std)
        return policy, values.reshape(len(observations)).astype(jnp.float32)

    def _noise(self, key: jax.Array, *shape: int) -> jax.Array:
        if self.continuous:
            return jax.random.normal(key, (*shape, self.actions), jnp.float32)
        return _uniform(key, *shape)

    def _collect(
        self,
        env: VectorEnv,
        now: TrainState,
        key: jax.Array,
        task_probs: jax.Array,
        log: EpisodeLog | None,
    ) -> tuple[Envs, _Samples, EpisodeLog | None]:
        settings, forward = self.settings, functools.partial(self.forward, now.weights)
        shape = settings.horizon, settings.envs

        def act(envs: Envs, draws: tuple[jax.Array, ...]) -> tuple[Envs, Tree]:
            noise, step_keys, reset_keys, tasks = draws
            observations = env.observe(envs)
            policy, values = forward(observations)
            actions = policy.act(noise)
            envs, (rewards, terminal, cut, success) = env.step(envs, step_keys, actions)
            # A time limit is no terminal state, so the state that it cuts off has a value.
            cut_values = lax.cond(
                cut.any(),
                lambda: jnp.where(cut, forward(env.observe(envs))[1], 0),
                lambda: jnp.zeros_like(values),
            )
            ended = terminal | cut
            seen = observations, actions, policy.outputs, values, rewards, ended, cut_values
            episodes = envs.task, envs.total, envs.time, success, terminal
            return env.auto_reset(envs, ended, reset_keys, tasks), (seen, episodes)

        choosing, stepping, resetting, mixing = jax.random.split(key, 4)
        draws = (
            self._noise(choosing, *shape),
            _keys(stepping, *shape),
            _keys(resetting, *shape),
            _drawn_tasks(mixing, task_probs, *shape),
        )
        envs, (seen, episodes) = lax.scan(act, now.envs, draws)
        observations, actions, outputs, values, rewards, ended, cut_values = seen
        estimates = advantages(
            rewards * self.reward_scale,
            jnp.concatenate([values, forward(env.observe(envs))[1][None]]),
            ended,
            cut_values,
            gamma=settings.gamma,
            lambda_=settings.lambda_,
        )
        observations, actions, outputs, estimates, values = (
            x.reshape(-1, *x.shape[2:]) for x in (observations, actions, outputs, estimates, values)
        )
        log_probs = Distribution(outputs, now.weights.log_std).log_prob(actions)
        rows = jnp.stack([column.ravel().astype(jnp.float32) for column in episodes], axis=1)
        samples = _Samples(observations, actions, log_probs, estimates, estimates + values)
        return envs, samples, log and log.extended(rows, ended.ravel())

    def _learn(
        self, now: TrainState, samples: _Samples, key: jax.Array, rate: jax.Array, records: bool
    ) -> tuple[tuple[Weights, optax.OptState], Tree]:
        """If it `records`, it also returns `LOSSES` for each minibatch."""

        def descend(state: tuple[Weights, optax.OptState], rows: jax.Array) -> tuple[Tree, Tree]:
            minibatch = jax.tree.map(lambda x: x.at[rows].get(mode="promise_in_bounds"), samples)
            gradient, losses = jax.grad(self._loss, has_aux=True)(state[0], minibatch)
            changes, opt_state = self._optimizer.update(gradient, state[1])
            weights = jax.tree.map(lambda w, change: w - rate * change, state[0], changes)
            return (weights, opt_state), jnp.stack(losses) if records else None

        settings = self.settings
        shuffle = functools.partial(shuffled, settings.rollout_steps)
        orders = jax.vmap(shuffle)(jax.random.split(key, settings.epochs))
        minibatches = orders.reshape(settings.epochs * settings.minibatches, -1)
        return lax.scan(descend, (now.weights, now.opt_state), minibatches)

    def _loss(self, weights: Weights, samples: _Samples) -> tuple[jax.Array, Tree]:
        settings, gains = self.settings, samples.advantages
        policy, values = self.forward(weights, samples.observations)
        standardized = (gains - gains.mean()) / (gains.std(ddof=1) + 1e-8)
        log_ratios = policy.log_prob(samples.actions) - samples.log_probs
        value_loss = ((values - samples.returns) ** 2).mean()
        objective, entropy = (
            clipped_objective(log_ratios, standardized, settings.clip),
            policy.entropy(),
        )
        total = settings.value_weight * value_loss - objective - settings.entropy * entropy
        return total, (-objective, value_loss, entropy)


def _drawn_tasks(key: jax.Array, task_probs: jax.Array, *shape: int) -> jax.Array:
    edges = lax.expand_dims(jnp.cumsum(task_probs)[:-1], range(len(shape)))
    return (edges <= _uniform(key, *shape)[..., None]).sum(axis=-1, dtype=jnp.int32)


def _key(seed: jax.Array, purpose: int) -> jax.Array:
    return jax.random.fold_in(random_key(seed), purpose)


def _words(key: jax.Array, *shape: int) -> jax.Array:
    """Hashes a counter, which on a CPU costs far less than JAX's generator."""
    first, second = jax.random.key_data(key)
    return mix(first + mix(second ^ jnp.arange(math.prod(shape), dtype=jnp.uint32))).reshape(shape)


def _uniform(key: jax.Array, *shape: int) -> jax.Array:
    return (_words(key, *shape) >> 8).astype(jnp.float32) / 2**24


def _keys(key: jax.Array, *shape: int) -> jax.Array:
    return random_key(_words(key, *shape, 2))


def shuffled(count: int, key: jax.Array) -> jax.Array:
    """Returns a random order of `count` things without a sort, by a Feistel network on a grid."""
    rows = max(size for size in range(1, math.isqrt(count) + 1) if count % size == 0)
    columns = count // rows
    row, column = jnp.divmod(jnp.arange(count, dtype=jnp.uint32), jnp.uint32(columns))
    for first, second in _words(key, 3, 2):
        row = (row + mix(column ^ first) % rows) % rows
        column = (column + mix(row ^ second) % columns) % columns
    return row * columns + column
