"""`jaxcur train` and `jaxcur play`, which teach one agent and run a trained one."""

import re
from pathlib import Path
from typing import TYPE_CHECKING

from absl import flags

import jaxcur
from jaxcur.cli import common
from jaxcur.cli.command import Command, Notices
from jaxcur.errors import InputError, located
from jaxcur.teachers.names import DEFAULT_METHOD, TEACHERS

if TYPE_CHECKING:
    from jaxcur.training.result import Training


def _define_train(options: flags.FlagValues) -> None:
    flags.DEFINE_string(
        "teacher",
        DEFAULT_METHOD,
        f"Any of {', '.join(TEACHERS)} and package.module:Name, with commas, or all.",
        flag_values=options,
    )
    flags.DEFINE_integer(
        "trials",
        1,
        "The runs for each teacher. A trial has the same seed under all of them.",
        flag_values=options,
    )
    flags.DEFINE_boolean(
        "keep_going", False, "Spends the whole budget, even once solved.", flag_values=options
    )
    flags.DEFINE_string(
        "out",
        None,
        "The folder for policy.npz, report.html, logs and checkpoints. By default runs/NAME.",
        flag_values=options,
    )
    flags.DEFINE_integer(
        "total_steps",
        None,
        "The most learning steps of a run. For an id, by default a million or more.",
        flag_values=options,
    )
    flags.DEFINE_float(
        "threshold",
        None,
        "Replaces the return at which the final task counts as solved.",
        flag_values=options,
    )
    flags.DEFINE_boolean(
        "tensorboard", False, "Writes the logs for TensorBoard too.", flag_values=options
    )
    flags.DEFINE_boolean(
        "trust",
        False,
        "Opens a pickled agent in the folder that you have not signed. That runs its code.",
        flag_values=options,
    )
    flags.DEFINE_string(
        "init", None, "A saved policy from which each run starts.", flag_values=options
    )
    flags.DEFINE_string(
        "demos",
        None,
        "Solutions to imitate: a Minari data set, or a JSON file of seeds and actions.",
        flag_values=options,
    )
    common.define(options, "set", "seed", "final", "workers", "scheduler", "device", "json")


def _train(options: flags.FlagValues, arguments: list[str], notices: Notices) -> None:
    from jaxcur.teachers.method import methods_named

    methods_named(options.teacher)  # A wrong name is refused before the slow loading.
    experiment = common.load(options, arguments[0], ("seed", "total_steps", "final"))
    if options.threshold is not None:
        experiment = experiment.updated(metrics={"threshold": options.threshold})
    name = re.sub(r"[^\w.-]", "_", experiment.name)
    if options.seed:
        name += f"-seed{options.seed}"
    out = Path(options.out or Path("runs", name))
    notices.on_interrupt(
        lambda: (
            "the folder has the best agent of its last checkpoint, from which the same command "
            "goes on"
        )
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
            command=notices.command_line,
        )
    if options.json:
        return common.print_json(
            notices, _training_record(training) | {"out": str(out), "best_run": training.best_run}
        )
    from jaxcur.training.driver import agent_file_name

    agent = agent_file_name(training.experiment)
    is_only_run = training.best_run == f"{next(iter(training.teachers))}-0" and training.trials == 1
    whose = "" if is_only_run else f" (the best in the folder, from {training.best_run})"
    print(
        f"{training}\n\nThe agent is {out / agent}{whose}, and the report is {out / 'report.html'}"
    )


def _training_record(training: "Training") -> dict[str, object]:
    """Returns the keys of `jaxcur train --json` that describe the runs."""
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


TRAIN = Command(
    description=(
        "Trains an agent for a final task in one run, with a teacher that picks each "
        "episode's task.\n\n"
        "The same command goes on from the last checkpoint, and another --total_steps moves a"
        " run's end."
    ),
    argument="EXPERIMENT_OR_ID",
    how_many=1,
    define=_define_train,
    run=_train,
)


def _define_play(options: flags.FlagValues) -> None:
    flags.DEFINE_integer("episodes", 20, "The episodes in each task.", flag_values=options)
    flags.DEFINE_string(
        "experiment",
        None,
        "A file or an id whose final task is played. By default the folder's own.",
        flag_values=options,
    )
    flags.DEFINE_string(
        "axis",
        None,
        "NAME plays each of that axis's values, and NAME=[1,2,3] these values of any key.",
        flag_values=options,
    )
    flags.DEFINE_string("table", None, "A CSV file with a row for each task.", flag_values=options)
    flags.DEFINE_string(
        "video",
        None,
        "A file that ends in .mp4 or .gif, for the first episode of each task.",
        flag_values=options,
    )
    flags.DEFINE_boolean(
        "deterministic",
        None,
        "Takes the most likely action. By default, as in evaluation.",
        flag_values=options,
    )
    flags.DEFINE_integer("seed", 0, "For the episodes and the actions.", flag_values=options)
    flags.DEFINE_boolean(
        "trust",
        False,
        "Runs the code that the folder names, though you have not trained it.",
        flag_values=options,
    )
    common.define(options, "set", "json")


def _play(options: flags.FlagValues, arguments: list[str], notices: Notices) -> None:
    from jaxcur.experiments.loading import parsed_overrides
    from jaxcur.training.folder import hide_untrusted_modules

    axis = options.axis
    values = None
    if axis and "=" in axis:
        with located("--axis"):
            ((axis, values),) = parsed_overrides([axis]).items()
            if not (isinstance(values, list) and values):
                raise InputError(f"the values should be a list, as in {axis}=[1,2,3]")
    common.prepare(Path(options.experiment or "").parent)
    if not (options.trust or options.experiment):
        hide_untrusted_modules(Path(arguments[0]))
    with common.results_only():
        played = jaxcur.play(
            arguments[0],
            options.experiment,
            episodes=options.episodes,
            overrides=common.overrides(options),
            axis=axis,
            values=values,
            video=options.video,
            seed=options.seed,
            deterministic=options.deterministic,
            trust=options.trust,
        )
    if options.json:
        common.print_json(notices, {"outcomes": [outcome._asdict() for outcome in played.outcomes]})
    else:
        print(played)
        if options.video:
            print(f"\nThe video is {options.video}")
    if options.table:
        played.to_csv(options.table)


PLAY = Command(
    description="Runs a trained agent, and can write a table over an axis or a video.",
    argument="FOLDER_OR_POLICY",
    how_many=1,
    define=_define_play,
    run=_play,
)
