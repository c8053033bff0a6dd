"""Playing, exporting and loading a policy, resuming a run, and writing its report.

An untrained policy costs as much to use as a trained one, so most cases do not train.
"""

import functools
from collections.abc import Callable
from typing import Any

import numpy as np
from gymnasium.vector.utils import create_empty_array

import jaxcur
from benchmarks.paths import environments
from benchmarks.paths.timing import Case, Command
from jaxcur.learners.features import common_layout, features_of
from jaxcur.learners.ppo.policy_file import policy_of
from jaxcur.storage.policy import write_policy

Work = Callable[[], object]
_POLICY = "policy.npz"
_EPISODES, _BATCHES = 20, 100


def _with_policy(domain: Any, **agent: Any) -> jaxcur.Experiment:
    """Writes an untrained policy for the domain, and returns its experiment."""
    experiment = environments.experiment_on(domain, 1024, agent)
    (task,) = tasks = experiment.tasks
    algorithm = jaxcur.PPO(tasks, agent).algorithm
    features = features_of(task, common_layout(tasks, "PPO"), {}, colours=False)
    weights = algorithm.new_weights(np.zeros(2, np.uint32))
    write_policy(_POLICY, policy_of(weights, algorithm, task, features))
    return experiment


def _bare_forward(inputs: int) -> Callable[[np.ndarray], np.ndarray]:
    """Returns a network of the default size, from [batch, inputs] to the best of three actions."""
    rng = np.random.default_rng(0)
    first, second, last = (rng.random(s, np.float32) for s in [(inputs, 64), (64, 64), (64, 3)])
    return lambda x: (np.tanh(np.tanh(x @ first) @ second) @ last).argmax(axis=1)


def _bare_episodes(env: Any, episodes: int) -> Work:
    forward = _bare_forward(int(np.prod(env.observation_space.shape)))

    def work() -> None:
        for seed in range(episodes):
            (seen, _), is_over = env.reset(seed=seed), False
            while not is_over:
                action = forward(seen.reshape(1, -1).astype(np.float32))[0]
                seen, _, _, is_over, _ = env.step(action)

    return work


def _play(episodes: int) -> Work:
    return functools.partial(
        jaxcur.play,
        _POLICY,
        _with_policy(jaxcur.Gymnasium.create(environments.Beacon)),
        episodes=episodes,
    )


def _bare_play(episodes: int) -> Work:
    return _bare_episodes(environments.Beacon(), episodes)


def _play_images(values: int) -> Work:
    return functools.partial(
        jaxcur.play,
        _POLICY,
        _with_policy(jaxcur.Gymnasium.create(environments.SeenBeacon, values=values)),
    )


def _bare_play_images(values: int) -> Work:
    return _bare_episodes(environments.SeenBeacon(values), _EPISODES)


def _play_compiled(episodes: int) -> Work:
    experiment = _with_policy(environments.CompiledBeacon())
    return functools.partial(jaxcur.play, _POLICY, experiment, episodes=episodes)


def _video(length: int) -> Work:
    experiment = _with_policy(jaxcur.Gymnasium.create(environments.Beacon, length=length))
    return functools.partial(jaxcur.play, _POLICY, experiment, episodes=1, video="video.gif")


def _export(values: int) -> Work:
    _with_policy(jaxcur.Gymnasium.create(environments.SeenBeacon, values=values))
    return Command(["export", _POLICY, "--out=policy.onnx"])


def _load(values: int) -> Work:
    _with_policy(jaxcur.Gymnasium.create(environments.SeenBeacon, values=values))
    return functools.partial(jaxcur.load_policy, _POLICY)


def _bare_load(values: int) -> Work:
    _with_policy(jaxcur.Gymnasium.create(environments.SeenBeacon, values=values))
    return lambda: dict(np.load(_POLICY))


def _act(calls: int) -> Work:
    _with_policy(jaxcur.Gymnasium.create(environments.Beacon))
    policy, observation = jaxcur.load_policy(_POLICY), np.zeros(2, np.float32)
    return lambda: [policy(observation) for _ in range(calls)]


def _bare_act(calls: int) -> Work:
    forward, observation = _bare_forward(2), np.zeros((1, 2), np.float32)
    return lambda: [forward(observation) for _ in range(calls)]


def _act_on_batches(rows: int) -> Work:
    _with_policy(jaxcur.Gymnasium.create(environments.Beacon))
    policy, batch = jaxcur.load_policy(_POLICY), np.zeros((rows, 2), np.float32)
    return lambda: [policy(batch) for _ in range(_BATCHES)]


def _bare_act_on_batches(rows: int) -> Work:
    forward, batch = _bare_forward(2), np.zeros((rows, 2), np.float32)
    return lambda: [forward(batch) for _ in range(_BATCHES)]


def _act_on_dicts(rows: int) -> Work:
    _with_policy(jaxcur.Gymnasium.create(environments.SensedBeacon, keys=10))
    policy = jaxcur.load_policy(_POLICY)
    batch = create_empty_array(environments.SensedBeacon(10).observation_space, rows)
    return lambda: [policy(batch) for _ in range(_BATCHES)]


def _resume(evaluations: int) -> Work:
    """The run goes on for one more rollout, and writes its report again."""
    experiment = environments.often_evaluated(evaluations)
    jaxcur.train(experiment, out="run")
    return lambda: jaxcur.train(experiment, out="run", total_steps=experiment.total_steps + 64)


def _report_of_trials(trials: int) -> Work:
    training = jaxcur.train(environments.often_evaluated(10), ["auto", "none"], trials=trials)
    return lambda: training.report("report")


TITLE = "Using a trained agent"
CASES = [
    Case("play, many episodes", "episodes", 100, _play, _bare_play),
    Case("play, images", "values", 3072, _play_images, _bare_play_images),
    Case("play, a compiled domain", "episodes", _EPISODES, _play_compiled),
    Case("play, a video", "frames", 100, _video),
    Case("jaxcur export, images", "values", 3072, _export),
    Case("load_policy, loading", "values", 3072, _load, _bare_load),
    Case("load_policy, acting", "calls", 5000, _act, _bare_act),
    Case("load_policy, 100 batches", "rows", 256, _act_on_batches, _bare_act_on_batches),
    Case("load_policy, 100 batches of Dicts", "rows", 256, _act_on_dicts),
    Case("resuming, with the report", "evaluations", 200, _resume),
    Case("the report, many trials", "trials", 5, _report_of_trials),
]
