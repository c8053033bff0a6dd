"""PPO's speed and learning beside its peers'. Speeds need rejax, xminigrid and the extra sb3."""

import importlib
import itertools
import sys
from pathlib import Path
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

import jaxcur
from benchmarks.measure import rate, use_cores
from jaxcur.learners.inputs import KINDS
from jaxcur.learners.ppo.settings import PpoSettings
from jaxcur.learners.session import NEVER, SessionStart, trial_seeds
from jaxcur.search.planning import Planner

ENV, SETTINGS = "MiniGrid-DoorKey-8x8-v0", PpoSettings()
_INPUTS, _ACTIONS = 49 * KINDS, 7


def as_sb3(settings: PpoSettings) -> dict[str, Any]:
    """It always has separate networks for the policy and the value."""
    return {
        "kind": "sb3",
        "envs": settings.envs,
        "n_steps": settings.horizon,
        "n_epochs": settings.epochs,
        "batch_size": settings.rollout_steps // settings.minibatches,
        "learning_rate": settings.learning_rate,
        "gamma": settings.gamma,
        "gae_lambda": settings.lambda_,
        "ent_coef": settings.entropy,
    }


def learner_speed(
    agent: dict[str, Any], updates: int, width: int | None = None, domain: Any = None
) -> float:
    """On one core, or with so many agents side by side on the default device."""
    if not width:
        use_cores(1)
    task = jaxcur.Task("task", domain or jaxcur.MiniGrid.create(ENV), steps=10**9)
    agents = width or 1
    learner = width and jaxcur.PPO([task], agent, batch_size=width)
    experiment = jaxcur.Experiment([task], "task", agent=agent, learner=learner)
    seeds, lengths = trial_seeds(0, "", range(agents)), np.full(agents, task.steps)
    session = experiment.active_learner.session(
        SessionStart(Planner(experiment).plan("task"), [None], seeds, lengths)
    )
    steps, never = updates * SETTINGS.rollout_steps, np.full(agents, NEVER)
    stops = itertools.count(steps, steps)
    tasks = session.start.all_tasks_alike()
    return rate(lambda: session.advance(np.full(agents, next(stops)), never, tasks), agents * steps)


def cartpole_speed(agent: dict[str, Any]) -> float:
    """In Gymnasium's own Python code."""
    return learner_speed(agent, 8, domain=jaxcur.Gymnasium.create("CartPole-v1"))


def sketch_speed(path: str) -> float:
    """Takes a plain PPO in JAX that has `run` and `world.levels`, and times itself."""
    use_cores(1)
    sys.dont_write_bytecode = True
    sys.path.insert(0, str(Path(path).parent))
    sketch = importlib.import_module(Path(path).stem)
    pool = sketch.world.levels("DoorKey-8x8", range(500))
    return sketch.run(0, [("", pool)], pool, 2, 150_000)["steps_per_cpu_second"]


class _XMiniGrid:
    """xminigrid with gymnax's calls, and with as many one-hot inputs as jaxcur has."""

    def __init__(self) -> None:
        import xminigrid
        from gymnax.environments import spaces
        from xminigrid.wrappers import GymAutoResetWrapper

        env, self._params = xminigrid.make(ENV.removesuffix("-v0"))
        self._env, self.default_params = GymAutoResetWrapper(env), None
        self.action_space = lambda _: spaces.Discrete(env.num_actions(self._params))
        self.observation_space = lambda _: spaces.Box(0, 1, (_INPUTS,))

    def _seen(self, now: Any) -> jax.Array:
        return jax.nn.one_hot(now.observation[..., 0], KINDS).ravel()

    def reset(self, key: jax.Array, _: None) -> tuple[Any, ...]:
        now = self._env.reset(self._params, key)
        return self._seen(now), now

    def step(self, key: jax.Array, now: Any, action: jax.Array, _: None) -> tuple[Any, ...]:
        now = self._env.step(self._params, now, action)
        return self._seen(now), now, now.reward, now.last(), {}


def rejax_ppo() -> Any:
    import rejax

    return rejax.PPO.create(
        env=_XMiniGrid(),
        num_envs=SETTINGS.envs,
        num_steps=SETTINGS.horizon,
        num_epochs=SETTINGS.epochs,
        num_minibatches=SETTINGS.minibatches,
        learning_rate=SETTINGS.learning_rate,
        agent_kwargs={"activation": "tanh"},
    )


def rejax_speed(width: int | None = None) -> float:
    if not width:
        use_cores(1)
    algorithm, updates, key = rejax_ppo(), 16, jax.random.PRNGKey(0)

    def learn(state: Any) -> Any:
        return jax.lax.fori_loop(0, updates, lambda _, s: algorithm.train_iteration(s), state)

    if width:
        state, train = jax.vmap(algorithm.init_state)(jax.random.split(key, width)), jax.vmap(learn)
    else:
        state, train = algorithm.init_state(key), learn
    compiled, steps = jax.jit(train), (width or 1) * updates * SETTINGS.rollout_steps
    return rate(lambda: jax.block_until_ready(compiled(state)), steps)


def matrix_speed() -> float:
    """The steps a second of the shared network's dense products alone, at the core's best rate."""
    use_cores(1)
    side, square = 1024, jax.jit(lambda x: x @ x)
    matrix = jnp.ones((side, side))
    operations = rate(lambda: square(matrix).block_until_ready(), 2 * side**3)
    first, *rest = (
        2 * m * n for m, n in itertools.pairwise([_INPUTS, *SETTINGS.hidden, _ACTIONS + 1])
    )
    # Acting is one pass. Learning is three, but the inputs need no gradient.
    return operations / (first + sum(rest) + SETTINGS.epochs * (2 * first + 3 * sum(rest)))


def learning_curves(env: str, steps: int, changes: dict[str, Any], trials: int) -> list[np.ndarray]:
    """Returns [trials, phases] for the built-in PPO on gymnax, and for SB3's on Gymnasium."""
    # Stable-Baselines3 gets raw observations and rewards here, so the built-in PPO does too.
    settings = PpoSettings(
        normalize=False, normalize_rewards=False, shared=False, entropy=0, **changes
    )
    curves = []
    for domain, agent in [(jaxcur.Gymnax, settings), (jaxcur.Gymnasium, as_sb3(settings))]:
        task = jaxcur.Task("task", domain.create(env), steps=steps)
        metrics = {"evaluate_steps": steps // 5}
        experiment = jaxcur.Experiment([task], "task", trials=trials, agent=agent, metrics=metrics)
        curves.append(jaxcur.Evaluator(experiment).evaluate([()])[0].evaluations)
    return curves
