"""Flags and set-up that several commands share."""

import contextlib
import json
import math
import os
import sys
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING

from absl import flags

import jaxcur
from jaxcur import limits
from jaxcur.cli.command import Notices
from jaxcur.errors import InputError, import_extra, located

if TYPE_CHECKING:
    from distributed import Client


EXPERIMENT_FLAGS = ("seed", "trials", "transfer", "max_length", "total_steps", "final", "set")
BASELINE_NAMES = ("none", "listed", "uniform", "teacher", "auto_teacher")
# For each flag, the function that defines it, its default and its help.
_FLAGS: dict[str, tuple[Callable[..., object], object, str]] = {
    "seed": (
        flags.DEFINE_integer,
        None,
        "The seed of the learning's random numbers. Default: the experiment's seed.",
    ),
    "trials": (
        flags.DEFINE_integer,
        None,
        "How many times to train on each curriculum. Default: the experiment's trials.",
    ),
    "transfer": (
        flags.DEFINE_string,
        None,
        "What Sarsa(λ) carries into the next task. With subset, it carries all its weights if the "
        "next task has all of the last task's variables, and otherwise none. With layerwise, that "
        "is decided for each earlier task's weights separately. Default: the experiment's "
        "transfer.",
    ),
    "max_length": (
        flags.DEFINE_integer,
        None,
        "The most source tasks in a curriculum. Default: the experiment's max_length.",
    ),
    "final": (
        flags.DEFINE_string,
        None,
        "The name of the task to use as the final task, which is the task that you want solved. "
        "Except in `train`, you may give several names with commas. Default: the experiment's "
        "final.",
    ),
    "total_steps": (
        flags.DEFINE_integer,
        None,
        "Gives every curriculum this many learning steps in all, so the final task gets the steps "
        "that the source tasks leave. Default: the experiment's total_steps, if it has any.",
    ),
    "set": (
        flags.DEFINE_multi_string,
        [],
        "Changes one key of the experiment or of its final task, as in --set=agent.gamma=0.9. "
        "Repeat the flag to change several keys.",
    ),
    "baselines": (
        flags.DEFINE_string,
        "",
        "Compares the curriculum with simple alternatives, at equal total steps. Give names with "
        "commas, or all. The names are none (the final task alone), listed (the source tasks in "
        "the file's order), uniform (a random task in each episode), teacher (mostly the task "
        "whose return is changing fastest) and auto_teacher (the default teacher of `jaxcur "
        "train`).",
    ),
    "metric": (
        flags.DEFINE_string,
        "regret",
        "What curricula are compared by, in the final task. Greater is always better. The metrics "
        "are jumpstart (the mean of the first returns), regret_raw (the summed shortfall from the "
        "optimal return, negated), regret (the same, scaled from -1 to 0), max_return (the best "
        "evaluation), time_to_threshold (minus the steps in all tasks until the return reaches "
        "the threshold), weak_time_to_threshold (the same, without the source tasks' steps), "
        "censored_time_to_threshold (a miss counts as the whole final task) and success_rate (the "
        "share of trials that reach the threshold).",
    ),
    "save": (
        flags.DEFINE_string,
        None,
        "A file, such as agent.npz, in which to save an agent that has trained on the curriculum "
        "and the final task. jaxcur.load_policy opens the file.",
    ),
    "csv": (
        flags.DEFINE_string,
        None,
        "A folder in which to write each trial's values and learning curves as CSV. This needs a "
        "comparison, such as --baselines.",
    ),
    "store": (
        flags.DEFINE_string,
        None,
        "A SQLite file in which to keep results, so that an interrupted command resumes and later "
        "commands reuse them. By default, no results are kept.",
    ),
    "agent_megabytes": (
        flags.DEFINE_integer,
        limits.STORED_AGENT_MEGABYTES,
        "The most megabytes that the store spends on trained agents, from which longer curricula "
        "go on.",
    ),
    "workers": (flags.DEFINE_integer, None, "How many CPU cores to use. Default: all of them."),
    "scheduler": (
        flags.DEFINE_string,
        None,
        "The address of a Dask scheduler, such as tcp://HOST:8786, to train on its cluster. By "
        "default, training runs on this machine.",
    ),
    "device": (
        flags.DEFINE_string,
        "auto",
        "Where to train: cpu, gpu or auto. With auto, a GPU is used only if enough agents can "
        "train at once for it to be faster.",
    ),
    "held_out_trials": (
        flags.DEFINE_integer,
        None,
        "How many held-out trials score a curriculum. They are new trials, which had no part in "
        "choosing it. Default: 100, or 20 for PPO and 10 for Stable-Baselines3.",
    ),
    "json": (
        flags.DEFINE_boolean,
        False,
        "Prints the results as one JSON object, and nothing else on standard output.",
    ),
}


def define(options: flags.FlagValues, *names: str) -> None:
    """Adds the shared flags of these names to a command's flags."""
    for name in names:
        definer, default, text = _FLAGS[name]
        definer(name, default, text, flag_values=options)


def required(options: flags.FlagValues, name: str) -> str:
    """Returns a flag's value, and raises `InputError` if the flag was left out."""
    if not options[name].value:
        raise InputError(f"--{name} is required: {options[name].help}")
    return str(options[name].value)


def comma_list(text: str) -> list[str]:
    """Splits a text at its commas, and leaves out empty parts."""
    return [part.strip() for part in text.split(",") if part.strip()]


def load(
    options: flags.FlagValues, source: str, names: Sequence[str] = EXPERIMENT_FLAGS
) -> "jaxcur.Experiment":
    """Sets the process up, and loads an experiment with the changes that the flags make.

    Args:
      options: The command's parsed flags.
      source: The experiment's file, its bundled name or an environment's id.
      names: The flags that replace the experiment's keys of the same names.
    """
    prepare(Path(source).parent)
    if "device" in options and options.device.strip().lower() == "cpu":
        _leave_gpus_alone()
    values = {name: options[name].value for name in names if name in options and name != "set"}
    changes = {name: value for name, value in values.items() if value is not None}
    if "," in changes.get("final", ""):
        changes["final"] = comma_list(changes["final"])
    with results_only():
        return jaxcur.load_experiment(source, overrides=overrides(options), **changes)


def overrides(options: flags.FlagValues) -> dict[str, object]:
    """Returns the keys and values of all --set flags."""
    from jaxcur.experiments.loading import parsed_overrides

    with located("--set"):
        return parsed_overrides(options.set if "set" in options else ())


def prepare(beside: Path) -> None:
    """Turns on the cache of compilations, and lets an experiment import the user's modules.

    Those modules may be in the folder `beside`, or in the folder where the command runs.
    """
    _cache_compilations()
    folders = str(beside.absolute()), os.getcwd()
    sys.path += [folder for folder in folders if folder not in sys.path]


def _leave_gpus_alone() -> None:
    """Keeps JAX from spending a second or so on starting GPUs, and from taking their memory."""
    import jax

    jax.config.update("jax_platforms", "cpu")


def _cache_compilations() -> None:
    """Keeps compiled code in the user's cache folder, unless JAX has been given a folder."""
    import jax
    import platformdirs

    if jax.config.jax_compilation_cache_dir is None:  # type: ignore[attr-defined]
        with contextlib.suppress(OSError):
            folder = platformdirs.user_cache_dir("jaxcur", ensure_exists=True)
            jax.config.update("jax_compilation_cache_dir", folder)
            jax.config.update("jax_persistent_cache_min_compile_time_secs", 0)


def results_only() -> contextlib.AbstractContextManager[object]:
    """Sends what a user's code prints to standard error, so that it stays out of the JSON."""
    return contextlib.redirect_stdout(sys.stderr)


def client(address: str | None) -> contextlib.AbstractContextManager["Client | None"]:
    """Returns a connection to the Dask scheduler at the address, or None without an address."""
    if address is None:
        return contextlib.nullcontext()
    distributed = import_extra("distributed", "dask")
    try:
        return distributed.Client(address, timeout=10, set_as_default=False)
    except (OSError, ValueError) as error:
        raise InputError(f"scheduler {address}: {error}") from None


def print_json(notices: Notices, record: Mapping[str, object]) -> None:
    """Prints a command's results as one JSON object, with the warnings that were shown."""
    print(json.dumps(_jsonable({**record, "warnings": notices.shown}), allow_nan=False))


def _jsonable(value: object) -> object:
    """Returns the value in JSON's types. JSON has no infinity or NaN, so those become null."""
    if hasattr(value, "tolist"):
        return _jsonable(value.tolist())
    if isinstance(value, dict):
        return {key: _jsonable(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return list(map(_jsonable, value))
    return None if isinstance(value, float) and not math.isfinite(value) else value
