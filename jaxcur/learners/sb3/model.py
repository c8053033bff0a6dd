"""One Stable-Baselines3 model in one stage.

Each stage has a new model, so its step counter, its schedules and its buffers start afresh.
"""

import contextlib
import functools
import inspect
import pickle
import random
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple, Self

import numpy as np
import torch
from stable_baselines3.common.logger import Logger
from stable_baselines3.common.on_policy_algorithm import OnPolicyAlgorithm
from stable_baselines3.common.vec_env import DummyVecEnv, VecEnv, VecNormalize

from jaxcur.domains.gymnasium.task_env import Encode, TaskEnv
from jaxcur.domains.task import Task
from jaxcur.learners.sb3.settings import Sb3Settings


class ModelSpec(NamedTuple):
    """All that a model is built from, besides its tasks."""

    algorithm: Any  # Its class.
    settings: Sb3Settings
    arguments: Mapping[str, Any]  # Of its constructor.
    encoders: Callable[[Sequence[Task]], list[Encode] | None]


_COUNTERS = ("num_timesteps", "_n_updates", "_n_calls", "_episode_num", "exploration_rate")


def _generators() -> tuple[Any, ...]:
    return random.getstate(), np.random.get_state(), torch.get_rng_state()


def _set_generators(states: tuple[Any, ...]) -> None:
    random.setstate(states[0])
    np.random.set_state(states[1])
    torch.set_rng_state(states[2])


@contextlib.contextmanager
def _isolated() -> Iterator[None]:
    """Stable-Baselines3 draws from the global generators. They are put back afterwards."""
    states, threads = _generators(), torch.get_num_threads()
    torch.set_num_threads(1)
    try:
        yield
    finally:
        _set_generators(states)
        torch.set_num_threads(threads)


class Model:
    """`agent` is from an earlier model's `agent()`."""

    def __init__(
        self,
        spec: ModelSpec,
        tasks: Sequence[Task],
        seed: np.ndarray,
        length: int,
        agent: bytes | None = None,
    ) -> None:
        self._spec, settings, arguments = spec, spec.settings, dict(spec.arguments)
        self.envs = [TaskEnv(tasks, spec.encoders(tasks)) for _ in range(settings.envs)]
        self._evaluation_envs: dict[tuple[Task, int], VecEnv] = {}
        env: VecEnv = _vectorized(self.envs)
        if settings.normalize:  # Without clipping, a saved policy's first layer can absorb it.
            env = VecNormalize(env, clip_obs=np.inf, gamma=arguments.get("gamma", 0.99))
        buffer = inspect.signature(spec.algorithm).parameters.get("buffer_size")
        if buffer and settings.carry != "replay":  # The rest would never be filled.
            arguments["buffer_size"] = min(
                arguments.get("buffer_size", buffer.default), length + settings.envs
            )
        with _isolated():
            self._model = model = spec.algorithm(
                settings.policy, env, seed=int(seed[0]) >> 1, **arguments
            )
            self._states = _generators()
        model.set_logger(Logger(None, []))
        # `learn` takes its own call for the whole run, and would start each schedule again.
        progress = model._update_current_progress_remaining  # noqa: SLF001
        model._update_current_progress_remaining = lambda steps, _: progress(steps, length)  # noqa: SLF001
        self._on_policy = isinstance(model, OnPolicyAlgorithm)
        each = model.n_steps if self._on_policy else model.train_freq.frequency
        self.rollout_steps = each * settings.envs
        if agent:
            self._load(pickle.loads(agent))

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        for env in (self._model.env, *self._evaluation_envs.values()):
            env.close()

    def _load(self, agent: dict[str, Any]) -> None:
        model = self._model
        model.set_parameters(agent["parameters"], exact_match=False, device=model.device)
        if agent["entropy"] is not None:
            model.log_ent_coef.data.copy_(agent["entropy"])
        if normalizer := model.get_vec_normalize_env():
            normalizer.obs_rms, normalizer.ret_rms = agent["moments"]
        if agent["replay"]:
            model.replay_buffer = agent["replay"]

    def agent(self) -> bytes:
        return self._pickled(self._spec.settings.carry)

    def _pickled(self, carry: str) -> bytes:
        model = self._model
        normalizer, entropy = model.get_vec_normalize_env(), getattr(model, "log_ent_coef", None)
        parameters = model.get_parameters()
        carried = {
            "parameters": {"policy": parameters["policy"]} if carry == "weights" else parameters,
            "entropy": None if entropy is None else entropy.detach(),
            "moments": normalizer and (normalizer.obs_rms, normalizer.ret_rms),
            "replay": getattr(model, "replay_buffer", None) if carry == "replay" else None,
        }
        return pickle.dumps(carried)

    def state(self) -> tuple[Any, ...]:
        model, rngs = self._model, [env.np_random.bit_generator.state for env in self.envs]
        counters = {name: getattr(model, name) for name in _COUNTERS if hasattr(model, name)}
        return self._pickled("replay"), counters, self._states, rngs

    def restore(self, state: tuple[Any, ...]) -> None:
        """An environment cannot be saved, so the episodes that were under way start again."""
        agent, counters, self._states, rngs = state
        self._load(pickle.loads(agent))
        vars(self._model).update(counters, _last_obs=None)
        draws = np.random.default_rng([rng["state"]["state"] for rng in rngs])
        self._model.env.seed(int(draws.integers(2**31)))

    def learn_until(self, steps: int) -> None:
        """`learn` finishes a rollout that passes its budget, so it is only given whole ones."""
        if (more := steps - steps % self.rollout_steps - self._model.num_timesteps) > 0:
            with _isolated():
                _set_generators(self._states)
                self._model.learn(more, log_interval=None, reset_num_timesteps=False)
                self._states = _generators()

    def evaluate(self, task: Task, seed: np.ndarray, episodes: int) -> float:
        """An on-policy algorithm draws its actions, and any other takes its best."""
        if (task, episodes) not in self._evaluation_envs:
            encoders = self._spec.encoders([task])
            envs = [TaskEnv([task], encoders, evaluation=True) for _ in range(episodes)]
            self._evaluation_envs[task, episodes] = _vectorized(envs)
        env, normalizer = self._evaluation_envs[task, episodes], self._model.get_vec_normalize_env()
        totals, live = np.zeros(episodes), np.ones(episodes, bool)
        with _isolated():
            torch.manual_seed(int(seed[0]))
            env.seed(int(seed[1]) >> 1)
            seen: Any = env.reset()
            while live.any():
                seen = normalizer.normalize_obs(seen) if normalizer else seen
                actions, _ = self._model.predict(seen, deterministic=not self._on_policy)
                seen, rewards, ended, _ = env.step(actions)
                totals, live = totals + live * rewards, live & ~ended
        return float(totals.mean())

    def actor(self) -> tuple[list[list[np.ndarray]], str, np.ndarray | None, str]:
        """Returns the dense layers, their activation, any `log_std`, and the `choice`."""
        policy = self._model.policy
        if self._on_policy:
            parts, choice = [policy.mlp_extractor.policy_net, policy.action_net], "draw"
        elif hasattr(policy, "q_net"):
            parts, choice = [policy.q_net], "best"
        else:
            body = getattr(policy.actor, "latent_pi", torch.nn.Sequential())
            parts, choice = [body, policy.actor.mu], "squash"
        dense = [m for part in parts for m in part.modules() if isinstance(m, torch.nn.Linear)]
        layers = [[_array(layer.weight).T, _array(layer.bias)] for layer in dense]
        if normalizer := self._model.get_vec_normalize_env():
            weights = layers[0][0] / np.sqrt(normalizer.obs_rms.var + normalizer.epsilon)[:, None]
            layers[0] = [weights, layers[0][1] - normalizer.obs_rms.mean @ weights]
        log_std = _array(policy.log_std) if hasattr(policy, "log_std") else None
        return layers, policy.activation_fn.__name__.lower(), log_std, choice


def _array(tensor: torch.Tensor) -> np.ndarray:
    return tensor.detach().cpu().numpy()


def _vectorized(envs: Sequence[TaskEnv]) -> DummyVecEnv:
    return DummyVecEnv([functools.partial(lambda env: env, env) for env in envs])
