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
    "seed": (flags.DEFINE_integer, None, "Replaces the experiment's seed."),
    "trials": (flags.DEFINE_integer, None, "Replaces the number of trials of each curriculum."),
    "transfer": (flags.DEFINE_string, None, "Replaces the transfer rule: subset or layerwise."),
    "max_length": (flags.DEFINE_integer, None, "Replaces the most tasks in a curriculum."),
    "final": (flags.DEFINE_string, None, "Makes this task the final one, or these, with commas."),
    "total_steps": (flags.DEFINE_integer, None, "Gives every curriculum this many steps in all."),
    "set": (
        flags.DEFINE_multi_string,
        [],
        "KEY=VALUE changes a key of the experiment or of its final task, such as agent.gamma=0.9.",
    ),
    "baselines": (
        flags.DEFINE_string,
        "",
        f"Compares at equal total steps with any of {', '.join(BASELINE_NAMES)}, or with all.",
    ),
    "metric": (
        flags.DEFINE_string,
        "regret",
        "One of jumpstart, regret, regret_raw, max_return, time_to_threshold, "
        "weak_time_to_threshold, success_rate and censored_time_to_threshold.",
    ),
    "save": (flags.DEFINE_string, None, "A file for a trained agent, which load_policy reads."),
    "csv": (
        flags.DEFINE_string,
        None,
        "A folder for each trial's values and curves in the comparison.",
    ),
    "store": (flags.DEFINE_string, None, "A SQLite file that keeps results, so that runs resume."),
    "agent_megabytes": (
        flags.DEFINE_integer,
        limits.STORED_AGENT_MEGABYTES,
        "The most that the store spends on the agents of expensive stages.",
    ),
    "workers": (flags.DEFINE_integer, None, "How many cores to use. By default, all."),
    "scheduler": (flags.DEFINE_string, None, "The address of a Dask scheduler to train on."),
    "device": (
        flags.DEFINE_string,
        "auto",
        "cpu or gpu. With auto, a GPU is used where enough agents can train at once.",
    ),
    "held_out_trials": (
        flags.DEFINE_integer,
        None,
        "How many held-out trials score a choice. By default 100, or fewer for a deep learner.",
    ),
    "json": (flags.DEFINE_boolean, False, "Prints one JSON object and nothing else."),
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
