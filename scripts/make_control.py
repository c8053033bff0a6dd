"""Compares the built-in PPO's defaults with Stable-Baselines3, and writes results/control.

It takes about two hours on two cores, and goes on from the rows of trials.csv. It needs the extras
`mujoco` and `sb3`, and `gymnasium[box2d]`. Arguments choose some of the learners.
"""

import contextlib
from collections.abc import Callable
from pathlib import Path
from typing import Any

import gymnasium
import numpy as np
from absl import app, logging
from trial_rows import TrialRows

import jaxcur
from jaxcur.text import TextTable, markdown

FOLDER = Path(__file__).parent.parent / "results" / "control"
# Both learners take whole rollouts of 1,024 steps.
STEPS = {
    **dict.fromkeys(["HalfCheetah-v5", "Hopper-v5", "Walker2d-v5"], 1_000_448),
    **dict.fromkeys(["LunarLander-v3", "BipedalWalker-v3"], 300_032),
}
SEEDS, EPISODES = range(3), 20
_ROWS = TrialRows(FOLDER / "trials.csv", ["env", "learner", "seed", "return"])
_INTRO = f"""# PPO's defaults on control tasks

Written by `scripts/make_control.py`. A cell is the mean over the seeds, with the least and
the greatest. Each agent plays {EPISODES} new episodes in Gymnasium's own environment, and draws its
actions. [`trials.csv`](trials.csv) has every trial.

jaxcur is `jaxcur train ID --total_steps=STEPS --keep_going`. "Last" is the agent at the end, which
is like for like. "Best" is the `policy.npz` that a user gets. Stable-Baselines3 is its PPO under
`VecNormalize`, with 16 environments of 64 steps, 4 epochs of 4 minibatches, a learning rate of
0.001 and an entropy weight of 0.01. Those are not its own defaults, or tuned for these tasks. The
last column divides the last agent's gain over a random policy by Stable-Baselines3's.

So few seeds tell only large differences. [PPO's defaults](../../docs/reference/ppo.md) are the same
settings. With layers of 128 ReLUs, 8 epochs, half the learning rate and an entropy weight of 0.003
on the continuous tasks, the mean ratio was 1.00 on these seeds, and HalfCheetah took 1.4 times as
long. RL Baselines3 Zoo tunes PPO for each task, and reports 2,410 on Hopper-v3 and 3,479 on
Walker2d-v3.
"""
Policy = Callable[[Any], Any]


def ours(name: str, seed: int, work: Path) -> dict[str, Policy]:
    out = work / f"{name}-{seed}"
    jaxcur.train(name, total_steps=STEPS[name], seed=seed, keep_going=True, out=out, workers=1)
    files = {"jaxcur, last": "last-policy.npz", "jaxcur, best": "policy.npz"}
    return {learner: jaxcur.load_policy(out / file) for learner, file in files.items()}


def theirs(name: str, seed: int, work: Path) -> dict[str, Policy]:
    import torch
    from stable_baselines3 import PPO
    from stable_baselines3.common.env_util import make_vec_env
    from stable_baselines3.common.vec_env import VecNormalize

    torch.set_num_threads(1)
    envs = VecNormalize(make_vec_env(name, 16, seed=seed))
    settings = {"n_steps": 64, "batch_size": 256, "n_epochs": 4, "ent_coef": 0.01}
    model = PPO("MlpPolicy", envs, learning_rate=1e-3, seed=seed, **settings).learn(STEPS[name])
    return {"Stable-Baselines3": lambda seen: model.predict(envs.normalize_obs(seen))[0][()]}


def random(name: str, seed: int, work: Path) -> dict[str, Policy]:
    (space := gymnasium.make(name).action_space).seed(seed)
    return {"Random": lambda seen: space.sample()}


_LEARNERS = {"Random": random, "Stable-Baselines3": theirs, "jaxcur, last": ours}


def mean_return(name: str, policy: Policy) -> float:
    total = 0.0
    with contextlib.closing(gymnasium.make(name)) as env:
        for episode in range(EPISODES):
            seen, over = env.reset(seed=10_000 + episode)[0], []
            while not any(over):
                seen, reward, *over, _ = env.step(policy(seen))
                total += reward
    return total / EPISODES


def table(seeds: list[str]) -> TextTable:
    learners, rows, shares = [*_LEARNERS, "jaxcur, best"], [], []
    for name, steps in STEPS.items():
        own = [
            [float(r["return"]) for r in _ROWS.where(env=name, learner=x) if r["seed"] in seeds]
            for x in learners
        ]
        floor, rival, last, _ = map(np.mean, own)
        shares.append((last - floor) / (rival - floor))
        cells = [
            f"{np.mean(x):,.0f}" + f" ({min(x):,.0f} to {max(x):,.0f})" * bool(x[1:]) for x in own
        ]
        rows.append([name, f"{steps:,}", f"{floor:,.0f}", *cells[1:], f"{shares[-1]:.2f}"])
    rows.append(["Mean", *[""] * 5, f"{np.mean(shares):.2f}"])
    return TextTable(
        f"Mean return, on {len(seeds)} of the {len(SEEDS)} seeds",
        ["Task", "Steps", *learners, "Ratio of gains"],
        rows,
    )


def main(argv: list[str]) -> None:
    logging.set_verbosity(logging.WARNING)
    FOLDER.mkdir(exist_ok=True)
    (work := Path("runs", "control")).mkdir(parents=True, exist_ok=True)
    for seed in SEEDS:
        for learner in argv[1:] or _LEARNERS:
            for name in STEPS:
                if not _ROWS.where(env=name, learner=learner, seed=str(seed)):
                    policies = _LEARNERS[learner](name, seed, work).items()
                    rows = [[name, x, seed, round(mean_return(name, p), 1)] for x, p in policies]
                    _ROWS.add(rows, work)
    if done := [s for s in map(str, SEEDS) if len(_ROWS.where(seed=s)) == 4 * len(STEPS)]:
        (FOLDER / "README.md").write_text(f"{_INTRO}\n{markdown(table(done))}", encoding="utf-8")


if __name__ == "__main__":
    app.run(main)
