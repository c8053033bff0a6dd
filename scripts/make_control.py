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
from pages import PAGE_ONLY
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

Does the built-in PPO learn as well as Stable-Baselines3's PPO? This page compares their returns
after equally many steps on five Gymnasium tasks, with no curriculum.
`python scripts/make_control.py` writes the page, and [`trials.csv`](trials.csv) has every trial.

**Stable-Baselines3 runs with jaxcur's settings, and not with its own defaults.** It has
`VecNormalize`, 16 environments of 64 steps, 4 epochs of 4 minibatches, a learning rate of 0.001 and
an entropy weight of 0.01, as in [the built-in PPO](../../docs/reference/ppo.md). So the page
compares two implementations of one algorithm, and neither is tuned for these tasks.

jaxcur's trials are `jaxcur train ID --total_steps=STEPS --keep_going`. After training, each agent
plays {EPISODES} new episodes in Gymnasium's own environment, with sampled actions. A cell is the
mean return over the seeds, with the least and the greatest in brackets.

| Column | Meaning |
|---|---|
| jaxcur, last | The agent at the end of training, which is like for like with Stable-Baselines3. |
| jaxcur, best | The agent that jaxcur picks among its checkpoints, and saves as `policy.npz`. |
| Ratio of gains | The last agent's gain over a random policy, divided by Stable-Baselines3's \
gain. At 1, the two learn equally well. |
"""
_LIMITS = """## Limits

- So few seeds show only large differences. The seeds of one learner differ by more than the two
  learners do.
- Tuned settings can do better. RL Baselines3 Zoo tunes PPO for each task, and reports 2,410 on
  Hopper-v3 and 3,479 on Walker2d-v3.
- The defaults use a small network because it is fast. On the continuous tasks, layers of 128 ReLUs
  with 8 epochs, half the learning rate and an entropy weight of 0.003 raise the mean ratio only to
  1.00 on these seeds, and take 1.4 times as long on HalfCheetah. The script does not run those.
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


def _mean_and_range(returns: list[float]) -> str:
    mean = f"{np.mean(returns):,.0f}"
    return f"{mean} ({min(returns):,.0f} to {max(returns):,.0f})" if len(returns) > 1 else mean


def table(seeds: list[str]) -> TextTable:
    learners, rows, shares = [*_LEARNERS, "jaxcur, best"], [], []
    for name, steps in STEPS.items():
        own = [
            [float(r["return"]) for r in _ROWS.where(env=name, learner=x) if r["seed"] in seeds]
            for x in learners
        ]
        floor, rival, last, _ = map(np.mean, own)
        shares.append((last - floor) / (rival - floor))
        cells = [_mean_and_range(returns) for returns in own]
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
                is_done = _ROWS.where(env=name, learner=learner, seed=str(seed))
                if not PAGE_ONLY.value and not is_done:
                    policies = _LEARNERS[learner](name, seed, work).items()
                    rows = [[name, x, seed, round(mean_return(name, p), 1)] for x, p in policies]
                    _ROWS.add(rows, work)
    if done := [s for s in map(str, SEEDS) if len(_ROWS.where(seed=s)) == 4 * len(STEPS)]:
        text = "\n".join([_INTRO, markdown(table(done)), _LIMITS])
        (FOLDER / "README.md").write_text(text, encoding="utf-8")


if __name__ == "__main__":
    app.run(main)
