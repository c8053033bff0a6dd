"""Trains an agent for a final task in one run, with a teacher that picks each episode's task.

The same command goes on from the last checkpoint, and another --total_steps moves a run's end.
"""

import re
from pathlib import Path
from typing import TYPE_CHECKING

from absl import flags

import jaxcur
from jaxcur.cli import common, notices
from jaxcur.teachers.names import DEFAULT_METHOD, TEACHERS

if TYPE_CHECKING:
    from jaxcur.training.result import Training

ARGUMENT, COUNT = "EXPERIMENT_OR_ID", 1


def define(options: flags.FlagValues) -> None:
    text = f"Any of {', '.join(TEACHERS)} and package.module:Name, with commas, or all."
    flags.DEFINE_string("teacher", DEFAULT_METHOD, text, options)
    text = "The runs for each teacher. A trial has the same seed under all of them."
    flags.DEFINE_integer("trials", 1, text, flag_values=options)
    flags.DEFINE_boolean("keep_going", False, "Spends the whole budget, even once solved.", options)
    text = "The folder for policy.npz, report.html, logs and checkpoints. By default runs/NAME."
    flags.DEFINE_string("out", None, text, options)
    text = "The most learning steps of a run. For an id, by default a million or more."
    flags.DEFINE_integer("total_steps", None, text, flag_values=options)
    text = "Replaces the return at which the final task counts as solved."
    flags.DEFINE_float("threshold", None, text, flag_values=options)
    flags.DEFINE_boolean("tensorboard", False, "Writes the logs for TensorBoard too.", options)
    text = "Opens a pickled agent in the folder that you have not signed. That runs its code."
    flags.DEFINE_boolean("trust", False, text, options)
    flags.DEFINE_string("init", None, "A saved policy from which each run starts.", options)
    text = "Solutions to imitate: a Minari data set, or a JSON file of seeds and actions."
    flags.DEFINE_string("demos", None, text, options)
    common.define(options, "set", "seed", "final", "workers", "scheduler", "device", "json")


def run(options: flags.FlagValues, arguments: list[str]) -> None:
    from jaxcur.teachers.kinds import methods_named

    methods_named(options.teacher)  # Before the wait for the experiment.
    experiment = common.load(options, arguments[0], ("seed", "total_steps", "final"))
    if options.threshold is not None:
        experiment = experiment.updated(metrics={"threshold": options.threshold})
    name = re.sub(r"[^\w.-]", "_", experiment.name) + f"-seed{options.seed}" * bool(options.seed)
    out = Path(options.out or Path("runs", name))
    notices.parting_words = lambda: (
        "the folder has the best agent of its last checkpoint, from which the same command goes on"
    )
    with common.client(options.scheduler) as client, common.results_only():
        training = jaxcur.train(
            experiment,
            options.teacher,
            trials=options.trials,
            keep_going=options.keep_going,
            out=out,
            workers=options.workers,
            client=client,
            device=options.device,
            tensorboard=options.tensorboard,
            trust=options.trust,
            init=options.init,
            demos=options.demos,
            progress=True,
            command=notices.typed,
        )
    if options.json:
        return common.print_json(
            _record(training) | {"out": str(out), "best_run": training.best_run}
        )
    from jaxcur.training.driver import agent_file_name

    agent = agent_file_name(training.experiment)
    is_only_run = training.best_run == f"{next(iter(training.teachers))}-0" and training.trials == 1
    whose = "" if is_only_run else f" (the best in the folder, from {training.best_run})"
    print(
        f"{training}\n\nThe agent is {out / agent}{whose}, and the report is {out / 'report.html'}"
    )


def _record(training: "Training") -> dict[str, object]:
    keys = (
        "solved_at",
        "steps",
        "exploration_steps",
        "evaluation_steps",
        "final_return",
        "final_interval",
        "diverged",
        "explanation",
        "winner",
    )
    return {
        "final": training.final,
        "threshold": training.goals.threshold,
        "total_steps": training.total_steps,
        "device": training.device,
        "teachers": {
            name: {key: [getattr(record, key) for record in records] for key in keys}
            | {"agents": [record.to_json()["agents"] for record in records]}
            for name, records in training.teachers.items()
        },
        "comparison": {
            metric: {name: score._asdict() for name, score in training.scores(metric).items()}
            for metric in training.metrics
        },
        "verdict": training.verdict,
    }
