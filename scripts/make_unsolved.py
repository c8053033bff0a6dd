"""Searches the experiments in results/unsolved, and writes its README. It takes half an hour."""

import tempfile
from pathlib import Path

import gymnasium
import numpy as np
from absl import app, flags, logging

import jaxcur
from jaxcur.curricula.stage import describe
from jaxcur.report.output import markdown
from jaxcur.results.text import TextTable
from jaxcur.studies.held_out import HELD_OUT_START

FOLDER = Path(__file__).parent.parent / "results" / "unsolved"
_BUDGETS = {"unlock-pickup": 120_000_000, "blocked-unlock-pickup": 200_000_000}
_SEEDS = range(2_000_000, 2_000_100)  # Neither training nor evaluation has met their levels.
_INTRO = """# UnlockPickup and BlockedUnlockPickup

Written by `scripts/make_unsolved.py`. Each row is
`jaxcur search results/unsolved/NAME.toml --algorithm=auto --workers=2 --step_budget=STEPS`.
A held-out trial succeeds if an evaluation reaches 0.8. The last column takes the one with the
best last evaluation, and plays its saved policy on 100 other seeds of Farama's own environment.
"""


def played(policy_file: Path, env_id: str) -> float:
    policy, env, returns = jaxcur.load_policy(policy_file), gymnasium.make(env_id), []
    for seed in _SEEDS:
        observation, over = env.reset(seed=seed)[0], []
        while not any(over):
            observation, reward, *over, _ = env.step(policy(observation))
        returns.append(reward)
    return float(np.mean(returns))


def outcome(name: str, steps: int) -> list[str]:
    with (
        jaxcur.Evaluator(FOLDER / f"{name}.toml", store=flags.FLAGS.store, workers=2) as evaluator,
        tempfile.TemporaryDirectory() as folder,
    ):
        found = jaxcur.find_curriculum(evaluator, "regret", "auto", step_budget=steps)
        print(found, flush=True)
        trials, path = found.held_out.trials, Path(folder, "agent.npz")
        held_out = evaluator.on_trials(range(HELD_OUT_START, HELD_OUT_START + trials))
        results = held_out.evaluate([found.curriculum, ()])
        held_out.save_policy(found.curriculum, path, trial=int(results[0].returns[:, -1].argmax()))
        score = played(path, evaluator.experiment.by_name["final"].domain.env)
    successes = [f"{result.reached_threshold} of {trials}" for result in results]
    return [name, f"{steps:,}", describe(found.curriculum), *successes, f"{score:.2f}"]


def main(argv: list[str]) -> None:
    logging.set_verbosity(logging.WARNING)
    header = ["Name", "Steps", "Curriculum", "Successes", "With no curriculum", "Best policy"]
    grid = TextTable("Outcome", header, [outcome(*each) for each in _BUDGETS.items()])
    (FOLDER / "README.md").write_text(f"{_INTRO}\n{markdown(grid)}", encoding="utf-8")


if __name__ == "__main__":
    flags.DEFINE_string("store", None, "A store, so that the script can resume.")
    app.run(main)
