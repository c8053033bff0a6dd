"""One Stable-Baselines3 model in one stage.

Each stage has a new model, so its step counter, its schedules and its buffers start afresh.
"""

import contextlib
import functools
import inspect
import pickle
import random
from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING, Any, Self

import numpy as np
import torch
from stable_baselines3.common.logger import Logger
from stable_baselines3.common.on_policy_algorithm import OnPolicyAlgorithm
from stable_baselines3.common.vec_env import DummyVecEnv, VecEnv, VecNormalize

from jaxcur.domains.gymnasium.task_env import TaskEnv
from jaxcur.domains.task import Task
from jaxcur.learners.protocol import Agents, TrialError
from jaxcur.learners.session import Entry, Session

if TYPE_CHECKING:
    from jaxcur.learners.sb3.learner import StableBaselines


def _generators() -> tuple[Any, ...]:
    return random.getstate(), np.random.get_state(), torch.get_rng_state()


def _set_generators(states: tuple[Any, ...]) -> None:
    random.setstate(states[0])
    np.random.set_state(states[1])
    torch.set_rng_state(states[2])


@contextlib.contextmanager
def _own_process() -> Iterator[None]:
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
        learner: "StableBaselines",
        tasks: Sequence[Task],
        seed: np.ndarray,
        length: int,
        agent: bytes | None = None,
    ) -> None:
        self._learner, settings, arguments = learner, learner.settings, dict(learner.arguments)
        self.envs = [TaskEnv(tasks, learner.encoders(tasks)) for _ in range(settings.envs)]
        self._examiners: dict[tuple[Task, int], VecEnv] = {}
        env: VecEnv = _vectorized(self.envs)
        if settings.normalize:  # Without clipping, a saved policy's first layer can absorb it.
            env = VecNormalize(env, clip_obs=np.inf, gamma=arguments.get("gamma", 0.99))
        buffer = inspect.signature(learner.algorithm).parameters.get("buffer_size")
        if buffer and settings.carry != "replay":  # The rest would never be filled.
            arguments["buffer_size"] = min(
                arguments.get("buffer_size", buffer.default), length + settings.envs
            )
        with _own_process():
            self._model = model = learner.algorithm(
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
            self._take_over(pickle.loads(agent))

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        for env in (self._model.env, *self._examiners.values()):
            env.close()

    def _take_over(self, agent: dict[str, Any]) -> None:
        model = self._model
        model.set_parameters(agent["parameters"], exact_match=False, device=model.device)
        if agent["entropy"] is not None:
            model.log_ent_coef.data.copy_(agent["entropy"])
        if normalizer := model.get_vec_normalize_env():
            normalizer.obs_rms, normalizer.ret_rms = agent["moments"]
        if agent["replay"]:
            model.replay_buffer = agent["replay"]

    def agent(self) -> bytes:
        model, carry = self._model, self._learner.settings.carry
        normalizer, entropy = model.get_vec_normalize_env(), getattr(model, "log_ent_coef", None)
        parameters = model.get_parameters()
        carried = {
            "parameters": {"policy": parameters["policy"]} if carry == "weights" else parameters,
            "entropy": None if entropy is None else entropy.detach(),
            "moments": normalizer and (normalizer.obs_rms, normalizer.ret_rms),
            "replay": model.replay_buffer if carry == "replay" else None,
        }
        return pickle.dumps(carried)

    def learn_until(self, steps: int) -> None:
        """`learn` finishes a rollout that passes its budget, so it is given whole ones alone."""
        if (more := steps - steps % self.rollout_steps - self._model.num_timesteps) > 0:
            with _own_process():
                _set_generators(self._states)
                self._model.learn(more, log_interval=None, reset_num_timesteps=False)
                self._states = _generators()

    def evaluate(self, task: Task, seed: np.ndarray, episodes: int) -> float:
        """An on-policy algorithm draws its actions, and any other takes its best."""
        if (task, episodes) not in self._examiners:
            encoders = self._learner.encoders([task])
            envs = [TaskEnv([task], encoders, evaluation=True) for _ in range(episodes)]
            self._examiners[task, episodes] = _vectorized(envs)
        env, normalizer = self._examiners[task, episodes], self._model.get_vec_normalize_env()
        totals, live = np.zeros(episodes), np.ones(episodes, bool)
        with _own_process():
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


class Sb3Session(Session):
    def __init__(self, learner: "StableBaselines", entry: Entry) -> None:
        past = entry.batch[0] or [None] * len(entry.seeds)
        lanes = zip(entry.seeds, np.maximum(entry.lengths, 1).tolist(), past, strict=True)
        self._models = [Model(learner, entry.plan.tasks, *lane) for lane in lanes]

    def advance(self, steps: np.ndarray, episodes: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        for lane, model in enumerate(self._models):
            try:
                model.learn_until(int(steps[lane]))
            except Exception as error:  # The environment is the user's code.
                raise TrialError(0, lane) from error
        return steps, np.zeros_like(steps)

    def evaluate(
        self, task: Task, lanes: np.ndarray, seeds: np.ndarray, episodes: int
    ) -> np.ndarray:
        pairs = zip(lanes, seeds, strict=True)
        return np.array([self._models[lane].evaluate(task, seed, episodes) for lane, seed in pairs])

    def prefer(self, chances: np.ndarray) -> None:
        for model, own in zip(self._models, chances, strict=True):
            for env in model.envs:
                env.chances = own

    def finish(self) -> tuple[list[Agents], np.ndarray]:
        with contextlib.ExitStack() as stack:
            agents = [stack.enter_context(model).agent() for model in self._models]
        return [agents], np.zeros(len(agents), bool)
