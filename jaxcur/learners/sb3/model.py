"""One Stable-Baselines3 model in one stage, with its random generators and its replay buffer.

Each stage has a new model, so its step counter, its schedules and its buffers start afresh.
"""

import contextlib
import copy
import functools
import inspect
import pickle
import random
import threading
import warnings
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple, Self

import gymnasium
import numpy as np
import torch
from stable_baselines3.common.logger import Logger
from stable_baselines3.common.on_policy_algorithm import OnPolicyAlgorithm
from stable_baselines3.common.preprocessing import is_image_space
from stable_baselines3.common.utils import configure_logger
from stable_baselines3.common.vec_env import DummyVecEnv, VecEnv, VecNormalize

from jaxcur.envs.capabilities import PythonEnvironment
from jaxcur.envs.gymnasium.task_env import Encode, TaskEnv
from jaxcur.envs.observations import typical_range
from jaxcur.envs.task import Task
from jaxcur.learners.actors import spanning
from jaxcur.learners.sb3.settings import Sb3Settings
from jaxcur.storage.migrations import stored_agents

_SMALLEST_IMAGE = 36
_COUNTERS = ("num_timesteps", "_n_updates", "_episode_num", "exploration_rate")
# What PyTorch says of a distribution whose parameters are NaN or infinite.
_NOT_FINITE = ("found invalid values", "probability tensor contains", "normal expects all elements")
_GENERATOR_LOCK = threading.RLock()  # A Dask worker may have several threads.
_REPLAY_COUNTERS = ("pos", "full", "_current_ep_start")


class ModelSpec(NamedTuple):
    """All that a model is built from, besides its tasks."""

    algorithm: Any  # The SB3 class, such as `PPO`.
    settings: Sb3Settings
    arguments: Mapping[str, Any]  # The keyword arguments of the algorithm's constructor.
    normalizer: Mapping[str, Any] | None  # The arguments of `VecNormalize`.
    encoders: Callable[[Sequence[Task]], list[Encode] | None]


class Model:
    """A Stable-Baselines3 model with its environments. A `with` block closes the environments.

    Args:
      spec: What the model is built from.
      tasks: The stage's tasks.
      seed: uint32 [2].
      length: The steps for which the stage is planned, which schedules follow.
      agent: What an earlier model's `agent()` returned, or None for an untrained agent.

    Attributes:
      sb3: The library's model.
      arguments: The arguments of the library's constructor, as the constructor has left them.
    """

    def __init__(
        self,
        spec: ModelSpec,
        tasks: Sequence[Task],
        seed: np.ndarray,
        length: int,
        agent: bytes | None = None,
    ) -> None:
        settings = spec.settings
        self._spec = spec
        self._tasks = tasks
        self.arguments = copy.deepcopy(dict(spec.arguments))
        self._seed = int(seed[0]) >> 1
        self._evaluation_envs: dict[tuple[Task, int], VecEnv] = {}
        carried = stored_agents.upgraded_sb3(pickle.loads(agent), filled_part) if agent else {}
        if buffer := inspect.signature(spec.algorithm).parameters.get("buffer_size"):
            # A larger buffer would never be filled.
            rows = transitions_in(carried["replay"]) if carried.get("replay") else 0
            most = rows + length + settings.envs * (1 + (settings.carry == "replay"))
            self.arguments["buffer_size"] = min(
                self.arguments.get("buffer_size", buffer.default), most
            )
        with isolated():
            self.envs = [TaskEnv(tasks, spec.encoders(tasks)) for _ in range(settings.envs)]
            env = self._normalized(self._vectorized(self.envs))
            self.sb3 = model = spec.algorithm(
                settings.policy, env, seed=self._seed, **self.arguments
            )
            self._states = generator_states()
        model.set_logger(Logger(None, []))
        # `learn` treats each call as a whole run, and would start each schedule again.
        progress = model._update_current_progress_remaining  # noqa: SLF001
        model._update_current_progress_remaining = lambda steps, _: progress(steps, length)  # noqa: SLF001
        self.on_policy = isinstance(model, OnPolicyAlgorithm)
        self.diverged = False
        if self.on_policy:
            _centre_in_box(model.policy, model.action_space)
        horizon = model.n_steps if self.on_policy else model.train_freq.frequency
        self.rollout_steps = horizon * settings.envs
        self.evaluation_steps = 0
        if carried:
            self._load(carried)

    def _vectorized(self, envs: Sequence[TaskEnv]) -> DummyVecEnv:
        """Joins environments. An image in a Dict that is too small for the default CNN is flat."""
        space = envs[0].observation_space
        is_default = "features_extractor_class" not in (self.arguments.get("policy_kwargs") or {})
        if is_default and isinstance(space, gymnasium.spaces.Dict):
            for key, part in space.items():
                if is_image_space(part) and sorted(part.shape or ())[1] < _SMALLEST_IMAGE:
                    space[key] = gymnasium.spaces.Box(0, 255, part.shape, np.float32)
        return DummyVecEnv([functools.partial(lambda env: env, env) for env in envs])

    def _normalized(self, env: VecEnv) -> VecEnv:
        """Adds any `VecNormalize`. Images and choices keep their spaces, which pick the network."""
        if self._spec.normalizer is None:
            return env
        space = env.observation_space
        defaults = {"gamma": self.arguments.get("gamma", 0.99)}
        if isinstance(space, gymnasium.spaces.Dict):
            keys = [key for key, part in space.items() if _is_vector(part)]
            defaults |= {"norm_obs": bool(keys), "norm_obs_keys": keys}
        else:
            defaults["norm_obs"] = _is_vector(space)
        return VecNormalize(env, **defaults | dict(self._spec.normalizer))

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.sb3.logger.close()
        for env in (self.sb3.env, *self._evaluation_envs.values()):
            env.close()

    @property
    def deterministic(self) -> bool:
        """By default an on-policy algorithm draws its actions, and any other takes its best."""
        chosen = self._spec.settings.deterministic
        return not self.on_policy if chosen is None else chosen

    def _load(self, agent: dict[str, Any]) -> None:
        """Copies a carried agent into the model."""
        model = self.sb3
        model.set_parameters(agent["parameters"], exact_match=False, device=model.device)
        if agent["entropy"] is not None:
            model.log_ent_coef.data.copy_(agent["entropy"])
        if normalizer := model.get_vec_normalize_env():
            normalizer.obs_rms, normalizer.ret_rms = agent["moments"]
        if agent["replay"]:
            refill(model.replay_buffer, agent["replay"])
        if hasattr(model, "_n_calls"):  # DQN's clock for its target network.
            model._n_calls = agent["calls"]  # noqa: SLF001
        self.diverged = agent["diverged"]

    def agent(self) -> bytes:
        """Returns, pickled, what the setting `carry` hands on to the next stage."""
        return self._pickled(self._spec.settings.carry)

    def _pickled(self, carry: str) -> bytes:
        model = self.sb3
        normalizer = model.get_vec_normalize_env()
        entropy = getattr(model, "log_ent_coef", None)
        parameters = model.get_parameters()
        buffer = getattr(model, "replay_buffer", None)
        carried = {
            "parameters": {"policy": parameters["policy"]} if carry == "weights" else parameters,
            "entropy": None if entropy is None else entropy.detach(),
            "moments": normalizer and (vars(normalizer).get("obs_rms"), normalizer.ret_rms),
            "replay": filled_part(buffer) if buffer and carry == "replay" else None,
            "calls": getattr(model, "_n_calls", 0),
            "diverged": self.diverged,
        }
        return pickle.dumps(carried)

    def state(self, carry: str) -> tuple[Any, ...]:
        """Returns the agent as `carry` would keep it, with the counters and the generators."""
        model = self.sb3
        rngs = [env.np_random.bit_generator.state for env in self.envs]
        counters = {name: getattr(model, name) for name in _COUNTERS if hasattr(model, name)}
        return self._pickled(carry), counters, self._states, rngs

    def restore(self, state: tuple[Any, ...]) -> None:
        """Goes on from `state`. Environments cannot be saved, so episodes under way start again."""
        agent, counters, self._states, rngs = state
        self._load(pickle.loads(agent))
        for name, value in (counters | {"_last_obs": None}).items():
            setattr(self.sb3, name, value)
        draws = np.random.default_rng([rng["state"]["state"] for rng in rngs])
        self.sb3.env.seed(int(draws.integers(2**31)))

    def learn_until(self, steps: int) -> None:
        """Trains up to `steps`, rounded down to whole rollouts, since `learn` would round up."""
        model = self.sb3
        if self.diverged or (more := steps - steps % self.rollout_steps - model.num_timesteps) <= 0:
            return
        logs = bool(model.verbose or model.tensorboard_log)
        if logs and not model.logger.output_formats:
            name = f"{'+'.join(task.name for task in self._tasks)[:80]}-{self._seed}".replace(
                "/", "-"
            )
            model.set_logger(configure_logger(model.verbose, model.tensorboard_log, name))
        interval = (1 if self.on_policy else 4) if logs else None
        with isolated(self._states), self._noting_divergence():
            model.learn(more, log_interval=interval, reset_num_timesteps=False)
            self._states = generator_states()

    def losses(self) -> dict[str, float]:
        """Returns what the model's last update has logged."""
        logged = self.sb3.logger.name_to_value.items()
        losses = {k.removeprefix("train/"): float(v) for k, v in logged if k.startswith("train/")}
        return losses | ({"entropy": -losses["entropy_loss"]} if "entropy_loss" in losses else {})

    @contextlib.contextmanager
    def _noting_divergence(self) -> Iterator[None]:
        """Sets `diverged` in place of PyTorch's errors about numbers that are not finite."""
        try:
            yield
        except (ValueError, RuntimeError) as error:
            if not any(text in str(error) for text in _NOT_FINITE):
                raise
            self.diverged = True
        self.diverged |= not all(tensor.isfinite().all() for tensor in self.sb3.policy.parameters())

    def evaluate(self, task: Task, seed: np.ndarray, episodes: int) -> float:
        return float(self.episode_returns(task, seed, episodes).mean())

    def episode_returns(self, task: Task, seed: np.ndarray, episodes: int) -> np.ndarray:
        """Plays episodes without learning. Their returns are NaN once the model has diverged."""
        returns = np.full(episodes, np.nan)
        if not self.diverged:
            with isolated(), self._noting_divergence(), self._evaluation_env(task, episodes) as env:
                torch.manual_seed(int(seed[0]))
                env.seed(int(seed[1]) >> 1)
                returns = self._play(env)
        self.diverged |= not np.isfinite(returns).all()
        return returns

    @contextlib.contextmanager
    def _evaluation_env(self, task: Task, episodes: int) -> Iterator[VecEnv]:
        """Lends an environment for each episode. A task of another stage keeps its own bounds."""
        if (env := self._evaluation_envs.pop((task, episodes), None)) is None:
            encoders = self._spec.encoders([task])
            env = self._vectorized(
                [TaskEnv([task], encoders, evaluation=True) for _ in range(episodes)]
            )
        policy = self.sb3.policy
        training_space = policy.action_space
        policy.action_space = training_space if task in self._tasks else env.action_space
        try:
            yield env
        finally:
            policy.action_space = training_space
            if isinstance(task.domain, PythonEnvironment) and task.domain.keeps_state:
                env.close()
            else:
                self._evaluation_envs[task, episodes] = env

    def _play(self, env: VecEnv) -> np.ndarray:
        """Returns the return of one whole episode in each environment."""
        model = self.sb3
        count = env.num_envs
        normalizer = model.get_vec_normalize_env()
        totals = np.zeros(count)
        live = np.ones(count, bool)
        memory = None
        time = 0
        takes_masks = "action_masks" in inspect.signature(model.predict).parameters
        seen: Any = env.reset()
        while live.any():
            if (
                model.use_sde
                and not self.deterministic
                and is_noise_due(time, model.sde_sample_freq)
            ):
                model.policy.reset_noise(count)
            masks = (
                {"action_masks": np.stack(env.env_method("action_masks"))} if takes_masks else {}
            )
            seen = normalizer.normalize_obs(seen) if normalizer else seen
            actions, memory = model.policy.predict(
                seen, memory, np.full(count, time == 0), self.deterministic, **masks
            )
            seen, rewards, ended, _ = env.step(actions)
            self.evaluation_steps += int(live.sum())
            totals = totals + np.where(live, rewards, 0)
            live = live & ~ended
            time += 1
        return totals


def is_noise_due(time: int, frequency: int) -> bool:
    """Whether state-dependent exploration draws new noise at this step of an episode."""
    return time == 0 or (frequency > 0 and time % frequency == 0)


def _centre_in_box(policy: Any, space: gymnasium.Space) -> None:
    """Moves a new Gaussian policy into the Box, for each action whose bounds are not about 0.

    Stable-Baselines3 starts a policy at 0 with a spread of 1, and clips, so an action may never
    leave a bound.
    """
    if not (isinstance(space, gymnasium.spaces.Box) and hasattr(policy, "log_std")):
        return
    centre, unit = spanning(*typical_range((space.low, space.high)))
    if policy.squash_output or not centre.any():
        return
    policy.action_net.bias.data += policy.log_std.new_tensor(centre)
    if policy.log_std.shape[-1] == len(unit):  # With `full_std` off, all actions share a spread.
        unit = np.where((centre != 0) & (unit > 0), unit, 1)
        policy.log_std.data += policy.log_std.new_tensor(np.log(unit))


def _is_vector(space: gymnasium.Space) -> bool:
    return isinstance(space, gymnasium.spaces.Box) and not is_image_space(space)


def generator_states() -> tuple[Any, ...]:
    """Returns the states of Python's, NumPy's and PyTorch's global random generators."""
    return random.getstate(), np.random.get_state(), torch.get_rng_state()


def _set_generators(states: tuple[Any, ...]) -> None:
    random.setstate(states[0])
    np.random.set_state(states[1])
    torch.set_rng_state(states[2])


@contextlib.contextmanager
def isolated(states: tuple[Any, ...] | None = None) -> Iterator[None]:
    """Keeps a model's random draws its own, although Stable-Baselines3 uses global generators.

    The block starts from `states`, and runs on one thread. Everything is put back afterwards.
    """
    with _GENERATOR_LOCK:
        before = generator_states()
        threads = torch.get_num_threads()
        torch.set_num_threads(1)
        try:
            _set_generators(states or before)
            yield
        finally:
            _set_generators(before)
            torch.set_num_threads(threads)


def filled_part(buffer: Any) -> dict[str, Any]:
    """Returns what `refill` needs of a replay buffer, without the rows that were never filled."""
    # With `optimize_memory_usage`, the row after the last holds its next observation.
    rows = buffer.buffer_size if buffer.full else buffer.pos + 1

    def trimmed(value: Any) -> Any:
        if isinstance(value, dict):
            return {key: trimmed(part) for key, part in value.items()}
        return value[:rows]

    def has_rows(value: Any) -> bool:
        if isinstance(value, dict):
            return bool(value) and all(map(has_rows, value.values()))
        return isinstance(value, np.ndarray) and value.shape[:2] == (
            buffer.buffer_size,
            buffer.n_envs,
        )

    state = vars(buffer)
    arrays = {name: trimmed(value) for name, value in state.items() if has_rows(value)}
    return arrays | {name: state[name] for name in _REPLAY_COUNTERS if name in state}


def transitions_in(part: dict[str, Any]) -> int:
    """Counts the transitions in a replay buffer's `filled_part`."""
    return part["rewards"].size


def refill(buffer: Any, part: dict[str, Any]) -> None:
    """Copies an earlier stage's `filled_part` into a new replay buffer."""

    def copy_into(target: Any, source: Any) -> None:
        if isinstance(source, dict):
            for key, rows in source.items():
                copy_into(target[key], rows)
        else:
            target[: len(source)] = source

    for name, value in part.items():
        if name in _REPLAY_COUNTERS:
            setattr(buffer, name, value)
        else:
            copy_into(getattr(buffer, name), value)
    if hasattr(buffer, "truncate_last_trajectory"):  # Or HER would join two tasks' episodes.
        with warnings.catch_warnings(action="ignore", category=UserWarning):
            buffer.truncate_last_trajectory()
