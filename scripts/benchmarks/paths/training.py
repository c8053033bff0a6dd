"""`train`, on inputs that grow in each way that a user's might.

The time includes loading the experiment and compiling, except in the cases that say "warm". The
bare work of PPO is the steps of learning and the network's matrix products, with no evaluation.
"""

import functools
import itertools
import json
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
from gymnasium import spaces

import jaxcur
from benchmarks.paths import environments
from benchmarks.paths.timing import Case

Work = Callable[[], object]
_STEPS, _FEW_STEPS = 4096, 2048  # Where something else grows.
_DEMONSTRATIONS = 4
_SHORT_HORIZON = 16


def _experiment(
    kind: type[Any], steps: int, agent: dict[str, Any] | None = None, **arguments: Any
) -> jaxcur.Experiment:
    domain = jaxcur.Gymnasium.create(kind, **arguments)
    return environments.experiment_on(domain, steps, agent)


def _growing(kind: type[Any], argument: str, size: int) -> Work:
    """Trains in an environment of this class, whose `argument` is the size."""
    return lambda: jaxcur.train(_experiment(kind, _FEW_STEPS, **{argument: size}))


def _bare_growing(kind: type[Any], argument: str, size: int) -> Work:
    return _bare_ppo(kind(**{argument: size}), _FEW_STEPS)


def _bare_ppo(env: Any, steps: int, envs: int = 16, horizon: int = 64) -> Work:
    """Takes the steps, and multiplies as PPO's default policy and critic do, in NumPy."""
    rng, inputs = np.random.default_rng(0), spaces.flatdim(env.observation_space)
    layers = [
        rng.random(shape, np.float32)
        for outputs in (env.action_space.n, 1)
        for shape in itertools.pairwise([inputs, 64, 64, outputs])
    ]
    minibatch = envs * horizon // 4
    rows = [rng.random((minibatch, len(weights)), np.float32) for weights in layers]

    def work() -> None:
        environments.take_steps(env, steps)
        for _ in range(steps // (envs * horizon)):
            for x, weights in zip(rows, layers, strict=True):
                for _ in range(horizon):
                    x[:envs] @ weights
                for _ in range(4 * 4):  # Epochs times minibatches.
                    y = x @ weights
                    x.T @ y
                    if len(weights) != inputs:
                        y @ weights.T

    return work


def _memory(steps: int) -> Work:
    experiment = _experiment(environments.Beacon, steps, {"memory": 64})
    jaxcur.train(experiment, total_steps=1024)
    return lambda: jaxcur.train(experiment)


def _many_envs(envs: int) -> Work:
    agent = {"envs": envs, "horizon": _SHORT_HORIZON}
    return lambda: jaxcur.train(_experiment(environments.Beacon, 4 * envs * _SHORT_HORIZON, agent))


def _bare_many_envs(envs: int) -> Work:
    return _bare_ppo(environments.Beacon(), 4 * envs * _SHORT_HORIZON, envs, _SHORT_HORIZON)


def _vary(axes: int) -> Work:
    vary = {f"attributes.gust{number}": {"low": -0.002, "high": 0.002} for number in range(axes)}

    def work() -> None:
        domain = jaxcur.Gymnasium.create(environments.Beacon, gusts=axes)
        jaxcur.train(environments.experiment_on(domain, 4 * _STEPS, vary=vary))

    return work


def _bare_vary(axes: int) -> Work:
    return _bare_ppo(environments.Beacon(gusts=axes), 4 * _STEPS)


def _demonstrations(length: int) -> Work:
    """The run replays them, and then learns for long enough to imitate them."""
    actions = np.random.default_rng(0).integers(3, size=(_DEMONSTRATIONS, length)).tolist()
    episodes = [{"seed": seed, "actions": own} for seed, own in enumerate(actions)]
    Path("demos.json").write_text(json.dumps(episodes))

    def work() -> None:
        steps = _DEMONSTRATIONS * length + 3 * _STEPS
        experiment = _experiment(environments.Beacon, steps, length=length)
        jaxcur.train(experiment.replace(metrics={"evaluation_episodes": 2}), demos="demos.json")

    return work


def _sb3(steps: int) -> Work:
    agent = {"kind": "sb3", "envs": 8, "n_steps": 128, "batch_size": 256, "n_epochs": 4}
    experiment = _experiment(environments.Beacon, steps, agent)
    jaxcur.train(experiment, total_steps=1024)
    return lambda: jaxcur.train(experiment)


def _bare_sb3(steps: int) -> Work:
    import torch
    from stable_baselines3 import PPO
    from stable_baselines3.common.env_util import make_vec_env

    def learn(steps: int) -> None:
        envs = make_vec_env(environments.Beacon, 8)
        PPO("MlpPolicy", envs, n_steps=128, batch_size=256, n_epochs=4, device="cpu").learn(steps)

    torch.set_num_threads(1)
    learn(1024)
    return lambda: learn(steps)


def _trials(trials: int) -> Work:
    experiment = environments.experiment_on(environments.CompiledBeacon(), _STEPS)
    jaxcur.train(experiment)
    return lambda: jaxcur.train(experiment, trials=trials)


def _tasks(count: int) -> Work:
    easier = {"attributes.gust0": np.linspace(0, 0.001, count)[:-1].tolist()}

    def work() -> None:
        domain = jaxcur.Gymnasium.create(environments.Beacon)
        jaxcur.train(environments.experiment_on(domain, 4 * _STEPS, easier=easier))

    return work


def _evaluations(count: int) -> Work:
    experiment = environments.often_evaluated(count)
    jaxcur.train(experiment, total_steps=64)
    return lambda: jaxcur.train(experiment)


def _growing_case(name: str, unit: str, size: int, environment: type[Any], argument: str) -> Case:
    prepare = functools.partial(_growing, environment, argument)
    return Case(name, unit, size, prepare, functools.partial(_bare_growing, environment, argument))


TITLE = "Training"
CASES = [
    _growing_case("train, images", "values", 3072, environments.SeenBeacon, "values"),
    _growing_case("train, Dict observations", "keys", 10, environments.SensedBeacon, "keys"),
    _growing_case("train, many actions", "actions", 1000, environments.Beacon, "actions"),
    Case("train, memory, warm", "steps", _STEPS, _memory),
    Case("train, many environments", "environments", 256, _many_envs, _bare_many_envs),
    Case("train, vary", "axes", 3, _vary, _bare_vary),
    Case("train, demonstrations", "steps in each", 1000, _demonstrations),
    Case("train, Stable-Baselines3, warm", "steps", 2048, _sb3, _bare_sb3),
    Case("train, many trials, warm", "trials", 5, _trials),
    Case("train, many easier tasks", "tasks", 40, _tasks),
    Case("train, many evaluations, warm", "evaluations", 400, _evaluations),
]
