"""Trains PPO with memory beside sb3-contrib's, and writes results/memory.md."""

import tempfile
from pathlib import Path
from typing import Any

import gymnasium
import numpy as np
from absl import app, logging
from benchmarks.measure_ppo import as_sb3

import jaxcur
from jaxcur.learners.ppo.settings import PpoSettings
from jaxcur.text import TextTable, markdown

TRIALS, BUDGET, DELAY, UNITS, EPISODES = 5, 65_536, 10, 64, 200
_RATE = 0.003
_SETTINGS = {"learning_rate": _RATE}
_THEIRS = as_sb3(PpoSettings(**_SETTINGS)) | {
    "algorithm": "sb3_contrib:RecurrentPPO",
    "policy": "MlpLstmPolicy",
    "policy_kwargs": {"lstm_hidden_size": UNITS},
}
_AGENTS = {
    "PPO": {"kind": "ppo", **_SETTINGS},
    f"PPO with memory = {UNITS}": {"kind": "ppo", "memory": UNITS, **_SETTINGS},
    "sb3-contrib's RecurrentPPO": _THEIRS,
}
_INTRO = f"""# PPO with memory

This page checks that the built-in PPO's [`memory`](../docs/reference/ppo.md) works, beside
sb3-contrib's RecurrentPPO. `python scripts/make_memory.py` trains the agents and writes the page.

The task shows a bit once, and pays 1 for giving that bit back {DELAY} steps later. So a policy with
no memory averages 0.5. Each learner has {TRIALS} trials of at most {BUDGET:,} steps, and a trial is
solved at a return of 0.95. The saved policy is then opened with `load_policy`, and plays
{EPISODES} new episodes. "No" marks an unsolved trial.

The built-in PPO has a GRU and RecurrentPPO has an LSTM, each of {UNITS} units. Both run with the
built-in PPO's settings and a learning rate of {_RATE}, so RecurrentPPO does not have its own
defaults. The task is tiny, and says little about which learner is better on a hard task.
"""


class Cue(gymnasium.Env):
    observation_space = gymnasium.spaces.Box(-1, 1, (2,))
    action_space = gymnasium.spaces.Discrete(2)

    def reset(self, *, seed: int | None = None, options: Any = None) -> tuple[Any, ...]:
        super().reset(seed=seed)
        self.bit, self.time = self.np_random.integers(2), 0
        return np.float32([2 * self.bit - 1, 0]), {}

    def step(self, action: Any) -> tuple[Any, ...]:
        is_over, self.time = self.time == DELAY, self.time + 1
        reward = float(is_over and action == self.bit)
        return np.float32([0, self.time == DELAY]), reward, is_over, False, {}


def played(policy_file: Path) -> float:
    policy, env, returns = jaxcur.load_policy(policy_file), Cue(), []
    for seed in range(EPISODES):
        observation, is_over = env.reset(seed=seed)[0], False
        policy.reset()
        while not is_over:
            observation, reward, is_over, *_ = env.step(policy(observation))
        returns.append(reward)
    return float(np.mean(returns))


def row(agent: dict[str, Any]) -> list[str]:
    task = jaxcur.Task("cue", jaxcur.Gymnasium.create(Cue), steps=BUDGET, max_steps=DELAY + 1)
    metrics = {"threshold": 0.95, "evaluate_steps": 2048}
    experiment = jaxcur.Experiment([task], "cue", agent=agent, metrics=metrics)
    with tempfile.TemporaryDirectory() as out:
        records = jaxcur.train(experiment, "none", trials=TRIALS, out=out).teachers["none"]
        returns = [played(Path(out, f"none-{trial}", "policy.npz")) for trial in range(TRIALS)]
    steps = ", ".join(f"{r.solved_at:,}" if r.solved_at else "no" for r in records)
    return [steps, f"{np.mean(returns):.2f}", f"{min(returns):.2f}"]


def main(argv: list[str]) -> None:
    logging.set_verbosity(logging.WARNING)
    header = ["Learner", "Steps until solved", "Mean return after loading", "Worst policy"]
    rows = [[name, *row(agent)] for name, agent in _AGENTS.items()]
    table = markdown(TextTable("A task that needs memory", header, rows))
    path = Path(__file__).parent.parent / "results" / "memory.md"
    path.write_text(f"{_INTRO}\n{table}", encoding="utf-8")


if __name__ == "__main__":
    app.run(main)
