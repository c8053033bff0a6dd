"""Writes a commented experiment file to start from. By default, experiment.toml."""

from pathlib import Path

from absl import flags

from jaxcur.errors import InputError
from jaxcur.experiments.names import STARTER

ARGUMENT, COUNT = "FILE", "?"


def define(options: flags.FlagValues) -> None:
    """There are no flags."""


def run(options: flags.FlagValues, arguments: list[str]) -> None:
    path = Path(arguments[0] if arguments else "experiment.toml")
    try:
        with path.open("xb") as file:
            file.write(STARTER.read_bytes())
    except OSError as error:
        raise InputError(f"cannot write to {path}: {error.strerror}") from None
    print(f"Wrote {path}. Edit it, and then run: jaxcur check {path}")
