"""Compares imitation with backward starts (Salimans and Chen, 2018), given a few demonstrations.

The demonstrations are the first solutions that exploration finds with an untrained policy, and
only the mode "explore" goes on exploring. It prints the millions of steps until 100 episodes reach
the threshold, for three seeds. Name some modes to run only those.
"""

import sys

import jax
import numpy as np

import jaxcur
from jaxcur.envs.tracing import random_key
from jaxcur.exploration.explorer import Aim
from jaxcur.exploration.solutions import Solution
from jaxcur.learners.ppo.vector_env import VectorEnv
from jaxcur.learners.session import NEVER
from jaxcur.tasks.buffer import TaskBuffer, TaskValue
from jaxcur.training.loop import TrainingLoop
from jaxcur.training.settings import LoopSettings, for_training

# The id, its overrides, the demonstrations and the budget.
CASES = [
    ("KeyCorridorS3R3", {}, 1, 1_500_000),
    ("KeyCorridorS4R3", {}, 10, 2_000_000),
    ("gymnax/MountainCarContinuous-v0", {"metrics.threshold": 85}, 1, 300_000),
    ("DeepSea-bsuite", {"size": 20, "metrics.threshold": 0.9}, 1, 200_000),
    ("FrozenLake8x8-v1", {"metrics.threshold": 0.7}, 5, 600_000),
]
MODES = [("imitation", 1, 0, 0), ("backward", 0, 1, 0), ("both", 1, 1, 0), ("explore", 1, 0, 1)]
INTERVAL, STARTS = 8192, 1024
_reset = VectorEnv._reset  # noqa: SLF001


def _reset_with_a_clock(env, key, task):
    """A start's `level` is its steps left, or 0 for a true reset."""
    envs = _reset(env, key, task)
    if task.start is None:
        return envs
    return envs._replace(time=(task.level > 0) * (env.limits[0] - task.level))


def run(experiment, count, budget, seed, imitates, goes_back, explores):
    loop = TrainingLoop(experiment, LoopSettings(), "explore", seed)
    exploration, agent, task = loop._exploration, loop._agent, experiment.family.final  # noqa: SLF001
    own, rng, found = vars(exploration), np.random.default_rng(seed), []
    aim = Aim(exploration._wins, np.inf, 0, own["_limits"])  # noqa: SLF001
    while len(found) < count:
        found += exploration._explorer.explore(agent.weights, exploration._new_level, aim, 1, 10**9)  # noqa: SLF001
    env, paths = experiment.base_learner.env((task,), False), []
    step, start = jax.jit(VectorEnv.step), jax.jit(VectorEnv.start)
    for each in found[:count]:
        actions, level = exploration._actions(each), each.path.level  # noqa: SLF001
        own["_solutions"].add(Solution(each.replay.inputs, actions, np.inf))
        first = jax.tree.map(lambda x: np.asarray(x)[None], level.task)
        envs, states = start(env, random_key(np.uint32([[0, level.seed]])), first), []
        for action, key in zip(actions, each.path.keys, strict=False):
            states.append(jax.device_get(envs.states[0]))
            envs = step(env, envs, random_key(key[None]), action[None])[0]
        paths.append(jax.tree.map(lambda *x: np.concatenate(x), *states))
    if explores:  # As `--teacher=explore --demos` does, with its stricter test.
        next(e for e in loop.run(keep_going=False) if e.get("passed") or e["steps"] >= budget)
        solved_at, last = loop.record.solved_at, loop.record.evaluations[-1].mean_return
        return f"{solved_at / 1e6:.2f}" if solved_at else f"({last:.2f})"
    lengths = np.array([len(jax.tree.leaves(path)[0]) for path in paths])
    shown, ends = jax.tree.map(lambda *x: np.concatenate(x), *paths), np.cumsum(lengths)
    now, _ = agent._agents[0]  # noqa: SLF001
    tagged = now.envs._replace(task=now.envs.task._replace(level=np.zeros(16, np.int32)))
    agent._agents = [agent._agents[0]._replace(training=now._replace(envs=tagged))]  # noqa: SLF001
    reach, zeros = 4.0, np.zeros(STARTS, np.int32)
    for steps in range(INTERVAL, budget + 1, INTERVAL):
        words = rng.integers(2**32, size=(STARTS, 2), dtype=np.uint32)
        fresh = jax.device_get(start(env, random_key(words), TaskValue(zeros)).states[0])
        demo = rng.integers(count, size=STARTS)
        back = np.minimum(lengths[demo], np.ceil(reach * rng.uniform(0.5, 1, STARTS))).astype(int)
        left = np.minimum(2 * back + 16, task.max_steps)
        # Half the steps go to true resets, and all once training wins by itself.
        odds = goes_back * own["_schedule"].need * task.max_steps / left.mean()
        aided = rng.random(STARTS) < odds / (1 + odds)
        states = jax.tree.map(
            lambda a, b, rows=ends[demo] - back, aided=aided: np.where(
                aided.reshape(-1, *[1] * (b.ndim - 1)), a[rows], b
            ),
            shown,
            fresh,
        )
        tasks = TaskValue(zeros, np.int32(aided * left), start=states)
        agent.buffers = [TaskBuffer(tasks, np.full(STARTS, 1 / STARTS))]
        (ended,) = agent.advance(np.array([steps]), np.array([NEVER])).ended
        wins, true = own["_teacher"].wins(ended), ended.tasks.level == 0
        own["_schedule"].tell(ended.returns[true], ended.lengths[true], wins[true])
        own["_schedule"].end_interval(steps, knows_success=True)
        if not true.all():
            reach = np.clip(reach * 2 ** (2 * wins[~true].mean() - 1), 2, 2 * lengths.max())
        if imitates:
            exploration.imitate(agent)
        if steps % (4 * INTERVAL) == 0:
            mean = agent.episode_returns(task, np.uint32([seed, steps]), 100).mean()
            if mean >= experiment.goals.threshold:
                return f"{steps / 1e6:.2f}"
    return f"({mean:.2f})"


if __name__ == "__main__":
    VectorEnv._reset = _reset_with_a_clock  # noqa: SLF001
    for name, overrides, count, budget in CASES:
        experiment = for_training(jaxcur.load_experiment(name, overrides=overrides))
        for label, *mode in (mode for mode in MODES if mode[0] in sys.argv or not sys.argv[1:]):
            cells = [run(experiment, count, budget, seed, *mode) for seed in range(3)]
            print(name, count, label, *cells, flush=True)
