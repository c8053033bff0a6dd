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
        f"The method that picks each episode's task: one of {', '.join(TEACHERS)}, or "
        "package.module:Name for your own. The teacher none trains on the final task alone. To "
        "compare teachers, give several with commas, or all.",
        flag_values=options,
    )
    flags.DEFINE_integer(
        "trials",
        1,
        "How many times to train with each teacher. Trial n has the same seed under all teachers.",
        flag_values=options,
    )
    flags.DEFINE_boolean(
        "keep_going",
        False,
        "Trains for all of --total_steps, even after the final task is solved.",
        flag_values=options,
    )
    flags.DEFINE_string(
        "out",
        None,
        "The folder for the agent (policy.npz), report.html, logs and checkpoints. Default: "
        "runs/NAME, where NAME is the experiment's name.",
        flag_values=options,
    )
    flags.DEFINE_integer(
        "total_steps",
        None,
        "The most environment steps that one run may learn from, in all tasks together. Default: "
        "the experiment's total_steps. For an id, that is 1,024,000, or 10,000,000 on MiniGrid, "
        "or 50,000,000 for a Brax or Playground robot on a GPU.",
        flag_values=options,
    )
    flags.DEFINE_float(
        "threshold",
        None,
        "The mean return at which the final task counts as solved. Default: the experiment's "
        "threshold, or for an id the environment's own.",
        flag_values=options,
    )
    flags.DEFINE_boolean(
        "tensorboard",
        False,
        "Also writes the logs for TensorBoard. This needs jaxcur's optional extra `tensorboard`.",
        flag_values=options,
    )
    flags.DEFINE_boolean(
        "trust",
        False,
        "Resumes from a checkpoint whose agent someone else has pickled. Opening a pickle runs "
        "any code in it, so give this flag only if you trust the folder.",
        flag_values=options,
    )
    flags.DEFINE_string(
        "init",
        None,
        "A saved policy, or a folder that holds one, from which each run starts. By default, a "
        "run starts with an untrained agent.",
        flag_values=options,
    )
    flags.DEFINE_string(
        "demos",
        None,
        "Demonstrations for the agent to imitate: a Minari data set, or a JSON file of seeds and "
        "actions.",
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


_TRAIN_HELP = """\
Trains one agent on a hard task, while a teacher picks easier variants for it to practise.

examples:
  jaxcur train DoorKey-8x8 --out=doorkey
  jaxcur train CartPole-v1 --set=easier.attributes.gravity=[3.0,6.0]
  jaxcur train DoorKey-8x8 --teacher=auto,none --trials=5

EXPERIMENT_OR_ID is an environment's id, a bundled experiment's name, or a TOML file that
describes the tasks and the learner. `jaxcur init --family` writes such a file.

The final task is the task that you want solved. A teacher picks the task of each episode, from
how the agent is doing. Training stops when the agent's mean return in the final task reaches
the threshold and a test on new episodes confirms it, or when --total_steps are spent.

To resume an interrupted run from its last checkpoint, give the same command again. To extend a
run, give the command again with a larger --total_steps."""

TRAIN = Command(
    description=_TRAIN_HELP,
    argument="EXPERIMENT_OR_ID",
    how_many=1,
    define=_define_train,
    run=_train,
)


def _define_play(options: flags.FlagValues) -> None:
    flags.DEFINE_integer(
        "episodes", 20, "How many episodes to play in each task.", flag_values=options
    )
    flags.DEFINE_string(
        "experiment",
        None,
        "An experiment file or an environment's id, whose final task the agent plays. Default: "
        "the experiment that the folder was trained on.",
        flag_values=options,
    )
    flags.DEFINE_string(
        "axis",
        None,
        "Plays one task for each value of a setting, on the same seeds. --axis=NAME takes the "
        "values that the experiment lists for that setting. --axis=NAME=[1,2,3] takes these "
        "values, for any key of the task.",
        flag_values=options,
    )
    flags.DEFINE_string(
        "table",
        None,
        "A CSV file to write, with a row of results for each task.",
        flag_values=options,
    )
    flags.DEFINE_string(
        "video",
        None,
        "A video to write, with the first episode of each task. Its name ends in .mp4 or .gif.",
        flag_values=options,
    )
    flags.DEFINE_boolean(
        "deterministic",
        None,
        "Always takes the most likely action. --nodeterministic samples the actions. By default, "
        "the agent acts as it did when it was evaluated in training.",
        flag_values=options,
    )
    flags.DEFINE_integer(
        "seed", 0, "The seed of the episodes and of the sampled actions.", flag_values=options
    )
    flags.DEFINE_boolean(
        "trust",
        False,
        "Runs the Python modules that the folder's experiment names, though you have not trained "
        "that experiment yourself. This flag is needed only once.",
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


_PLAY_HELP = """\
Runs a trained agent and prints its mean return. It can also write a table or a video.

examples:
  jaxcur play runs/CartPole-v1 --video=pole.gif
  jaxcur play runs/CartPole-v1 --axis=attributes.gravity=[9.8,20,40] --table=gravity.csv

FOLDER_OR_POLICY is a folder that `jaxcur train` wrote, or a policy's file. The agent plays the
final task, which is the task that it was trained to solve. It learns nothing while it plays."""

PLAY = Command(
    description=_PLAY_HELP,
    argument="FOLDER_OR_POLICY",
    how_many=1,
    define=_define_play,
    run=_play,
)
