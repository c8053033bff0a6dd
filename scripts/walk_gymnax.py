"""Trains briefly on each of gymnax's environments, with both built-in learners."""

import gymnax
from absl import app, logging

import jaxcur
from jaxcur.text import TextTable, markdown

_DOWNLOADS = ("MNISTBandit-bsuite",)


def outcome(env: str, kind: str) -> str:
    try:
        task = jaxcur.Task("task", jaxcur.Gymnax.create(env), steps=1024, max_steps=30)
        experiment = jaxcur.Experiment([task], "task", trials=1, agent={"kind": kind})
        return f"works: {jaxcur.Evaluator(experiment).values([()], 'max_return')[0]:.3g}"
    except jaxcur.InputError as error:
        return f"refused: {error}"


def main(argv: list[str]) -> None:
    logging.set_verbosity(logging.WARNING)
    names = argv[1:] or [name for name in gymnax.registered_envs if name not in _DOWNLOADS]
    rows = [[env, outcome(env, "sarsa"), outcome(env, "ppo")] for env in names]
    print(
        markdown(TextTable("The best return in 1,024 steps", ["Environment", "sarsa", "ppo"], rows))
    )


if __name__ == "__main__":
    app.run(main)
