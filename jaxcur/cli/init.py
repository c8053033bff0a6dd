"""Writes a commented experiment file to start from. By default, experiment.toml."""

from pathlib import Path

from absl import flags

from jaxcur.errors import InputError
from jaxcur.experiments.names import FAMILY_STARTER, STARTER
from jaxcur.files import write_text

ARGUMENT, COUNT = "FILE", "?"


def define(options: flags.FlagValues) -> None:
    text = "Writes a final task with easier variants, for `jaxcur train`."
    flags.DEFINE_boolean("family", False, text, options)


def run(options: flags.FlagValues, arguments: list[str]) -> None:
    path = Path(arguments[0] if arguments else "experiment.toml")
    if path.exists():
        raise InputError(f"cannot write to {path}: it exists")
    write_text(path, (FAMILY_STARTER if options.family else STARTER).read_text(encoding="utf-8"))
    print(f"Wrote {path}. Edit it, and then run: jaxcur check {path}")
