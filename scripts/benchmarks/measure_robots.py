"""Training robots by the clock, beside other libraries: in Gymnasium's MuJoCo, and in Brax."""

import functools
import importlib.util
import itertools
import json
import subprocess
import sys
import time
from collections.abc import Callable
from concurrent import futures
from pathlib import Path
from statistics import geometric_mean
from typing import NamedTuple
from unittest import mock

import numpy as np
from absl import flags

import jaxcur
from benchmarks.measure import as_newcomer, isolated
from jaxcur.envs.gymnasium.python_vector_env import PythonVectorEnv
from jaxcur.learners.ppo.settings import PpoSettings
from jaxcur.text import TextTable
from jaxcur.training import resolved_settings

ROBOTS, RETURN = dict.fromkeys(["HalfCheetah-v5", "Hopper-v5", "Walker2d-v5"], 1_024_000), 1000
SEEDS = range(3)
_EPISODES = 32  # The return in training is the mean of so many.
_PEER = Path(__file__).with_name("train_peer.py")
BRAX_TASK, BRAX_BACKEND, BRAX_STEPS = "hopper", "spring", 128 * 32_768


class Timing(NamedTuple):
    seconds: float
    seconds_to_return: float | None
    last_return: float


def _timed(command: list[str], log: str = "printed", checkout: str = "") -> Timing:
    """Runs it with empty caches, and watches the training episodes in its `log`."""
    with as_newcomer(checkout) as options, Path(options["cwd"], "printed").open("w") as printed:
        where = {"cwd": options["cwd"], "env": options["env"], "stderr": subprocess.DEVNULL}
        started, path = time.time(), Path(options["cwd"], log)
        process, sizes = subprocess.Popen([sys.executable, *command], stdout=printed, **where), []
        while process.poll() is None:
            time.sleep(0.2)
            sizes.append((time.time() - started, path.stat().st_size if path.exists() else 0))
        assert not process.returncode, command
        written = max(each.stat().st_mtime for each in Path(options["cwd"]).rglob("*policy.*"))
        returns, size, reached = list[float](), 0, None
        for line in path.read_bytes().splitlines(keepends=True):
            entry, size = json.loads(line), size + len(line)
            returns += [entry.get("return")] * entry.get("episodes", 0)
            if not reached and returns[_EPISODES:] and np.mean(returns[-_EPISODES:]) >= RETURN:
                reached = next(seconds for seconds, seen in sizes if seen >= size)
    return Timing(written - started, reached, np.mean(returns[-_EPISODES:] or [np.nan]))


def _ours(name: str, seed: int, checkout: str = "") -> Timing:
    options = [f"--total_steps={ROBOTS[name]}", f"--seed={seed}", "--keep_going", "--out=run"]
    return _timed(["-m", "jaxcur", "train", name, *options], "run/auto-0/log.jsonl", checkout)


def _peer(library: str, vector: str, name: str, seed: int, steps: int = 0) -> Timing:
    return _timed([str(_PEER), library, vector, name, str(steps or ROBOTS[name]), str(seed)])


def _better_vector_env(name: str) -> str:
    """By the seconds for more steps, since processes take long to start."""

    def seconds(vector: str) -> float:
        short, long = (
            _peer("stable_baselines3", vector, name, 0, n).seconds for n in (1024, 41_984)
        )
        return short + (long - short) * (ROBOTS[name] - 1024) / 40_960

    estimates = {vector: seconds(vector) for vector in ("DummyVecEnv", "SubprocVecEnv")}
    print(name, estimates, file=sys.stderr)
    return min(estimates, key=estimates.__getitem__)


def _simulator_seconds(name: str, steps: int = 2**15) -> float:
    """For all its steps, from some with random actions."""
    import gymnasium

    env = gymnasium.make(name)
    env.reset(seed=0)
    actions, started = [env.action_space.sample() for _ in range(1024)], time.perf_counter()
    for step in range(steps):
        if any(env.step(actions[step % 1024])[2:4]):
            env.reset()
    return (time.perf_counter() - started) * ROBOTS[name] / steps


def _robot_rows(
    name: str, learners: dict[str, Callable[[str, int], Timing]], peer: str
) -> tuple[list[list[str]], dict[str, float]]:
    """Returns a row for each learner, and how many times as fast as the `peer` each one is."""
    with futures.ThreadPoolExecutor(2) as pool:
        alone = np.mean(list(pool.map(isolated, [_simulator_seconds] * 2, [name] * 2))) / 2
    runs = {label: list[Timing]() for label in learners}
    for seed, (label, train) in itertools.product(SEEDS, learners.items()):
        runs[label].append(train(name, seed))
        # This is kept if a later run fails.
        print(name, label, seed, runs[label][-1], sep=" | ", file=sys.stderr, flush=True)
    seconds = {label: geometric_mean(run.seconds for run in own) for label, own in runs.items()}
    ratios = {label: seconds[peer] / own for label, own in seconds.items()}
    rows = [
        [
            f"{name}, {ROBOTS[name]:,} steps",
            label,
            f"{seconds[label]:.0f}",
            f"{ratios[label]:.2f}",
            f"{alone / seconds[label]:.0%}",
            ", ".join(f"{x:.0f}" if (x := run.seconds_to_return) else "never" for run in own),
            ", ".join(f"{run.last_return:.0f}" for run in own),
        ]
        for label, own in runs.items()
    ]
    return rows, ratios


def mujoco() -> TextTable:
    vector = _better_vector_env(first := next(iter(ROBOTS)))
    peer = f"Stable-Baselines3, {vector}"
    learners = {"jaxcur train": _ours, peer: functools.partial(_peer, "stable_baselines3", vector)}
    if flags.FLAGS.earlier:
        other = Path(flags.FLAGS.earlier).absolute()
        learners[f"jaxcur {other.name}"] = functools.partial(_ours, checkout=str(other))
    on_first = {}
    if importlib.util.find_spec("sbx"):
        on_first[f"SBX, {vector}"] = functools.partial(_peer, "sbx", vector)
    results = [
        _robot_rows(name, learners | (on_first if name == first else {}), peer) for name in ROBOTS
    ]
    rows = [row for own, _ in results for row in own]
    for label in learners:
        mean = geometric_mean(ratios[label] for _, ratios in results)
        rows.append(["Geometric mean", label, "", f"{mean:.2f}", "", "", ""])
    header = ["Environment", "Learner", "Seconds", "× Stable-Baselines3", "Of the simulator alone"]
    title = (
        "From the command to the policy, on two cores, with jaxcur's settings for every learner, "
        f"empty caches and {len(SEEDS)} seeds"
    )
    return TextTable(title, [*header, f"Seconds to {RETURN:,}", "Last returns"], rows)


def _reset_seconds(name: str, path: str, *, each: bool) -> float:
    """Returns the processor time of a reset with new numbers, in the fastest of several rounds."""
    spread = {"low": 0.8, "high": 1.2, "scale": True, "each": each}
    overrides = {"vary": {f"attributes.model.{path}": spread}}
    family, count = jaxcur.load_experiment(name, overrides=overrides).family, 40
    numbers = family.listing.target_values(np.array([0]), count).parameters
    envs, rounds = PythonVectorEnv(family.tasks[0].compiled_form().pools, 1), []
    for _ in range(6):
        started = time.process_time()
        for seed in range(count):
            envs.reset(0, 0, seed, {key: values[seed] for key, values in numbers.items()})
        rounds.append(time.process_time() - started)
    return min(rounds) / count


def resets() -> TextTable:
    geoms = {"Hopper-v5": "foot_geom", "Humanoid-v5": "head"}
    if importlib.util.find_spec("gymnasium_robotics"):
        geoms["FetchPush-v4"] = "object0"
    rows = []
    for name, geom in geoms.items():
        cases = [("body_mass", False), ("body_mass", True), (f"geom({geom}).size", False)]
        seconds = (_reset_seconds(name, path, each=each) for path, each in cases)
        rows.append([name, *(f"{1000 * own:.2f}" for own in seconds)])
    header = ["Environment", "All masses together", "Each mass on its own", "A geom's size"]
    return TextTable("Milliseconds for a reset with new numbers", header, rows)


def _ours_on_brax(seed: int) -> tuple[float, float]:
    """With the sizes that it would pick on a card."""
    overrides = {"backend": BRAX_BACKEND}
    with mock.patch.object(resolved_settings, "is_accelerator", return_value=True):
        started = time.perf_counter()
        experiment = jaxcur.load_experiment(f"brax/{BRAX_TASK}", overrides=overrides)
        run = jaxcur.train(experiment, "none", seed=seed, total_steps=BRAX_STEPS).first
    return time.perf_counter() - started, run.evaluations[-1].mean_return


def _brax_own(seed: int) -> tuple[float, float]:
    import jax
    from brax import envs
    from brax.training.agents.ppo import networks, train

    # Brax 0.14 calls this, which JAX 0.10 has dropped.
    jax.device_put_replicated = lambda tree, _: jax.tree.map(lambda x: jax.numpy.stack([x]), tree)
    sizes = (resolved_settings.ROLLOUT | resolved_settings.NETWORK).items()
    ours = PpoSettings(**{key.removeprefix("agent."): size for key, size in sizes})
    started = time.perf_counter()
    *_, metrics = train.train(
        envs.get_environment(BRAX_TASK, backend=BRAX_BACKEND),
        num_timesteps=BRAX_STEPS,
        episode_length=1000,
        num_envs=ours.envs,
        unroll_length=ours.horizon,
        num_minibatches=ours.minibatches,
        batch_size=ours.envs // ours.minibatches,
        num_updates_per_batch=ours.epochs,
        learning_rate=ours.learning_rate,
        entropy_cost=ours.entropy,
        discounting=ours.gamma,
        gae_lambda=ours.lambda_,
        clipping_epsilon=ours.clip,
        max_grad_norm=ours.max_grad_norm,
        normalize_observations=True,
        network_factory=functools.partial(
            networks.make_ppo_networks,
            policy_hidden_layer_sizes=ours.hidden,
            value_hidden_layer_sizes=ours.hidden,
            activation=jax.nn.relu,
        ),
        num_evals=3,
        seed=seed,
    )
    return time.perf_counter() - started, float(metrics["eval/episode_reward"])


def brax() -> TextTable:
    rows = []
    for label, train in [("jaxcur", _ours_on_brax), ("Brax's PPO", _brax_own)]:
        seconds, last = isolated(train, 0)
        rows.append([label, f"{seconds:.0f}", f"{BRAX_STEPS / seconds:,.0f}", f"{last:,.0f}"])
        print(*rows[-1], sep=" | ", file=sys.stderr, flush=True)
    title = (
        f"{BRAX_STEPS:,} steps of Brax's {BRAX_TASK} ({BRAX_BACKEND}) in 2,048 environments, on "
        "two cores, with compiling and one seed"
    )
    return TextTable(title, ["Learner", "Seconds", "Steps/s", "Last return"], rows)
