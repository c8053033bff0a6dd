"""Writes a store as CSV, with one row for each curriculum and trial."""

from absl import flags

from jaxcur.cli import common

ARGUMENT, COUNT = "STORE", 1


def define(options: flags.FlagValues) -> None:
    flags.DEFINE_string("out", None, "The CSV file to write.", options)


def run(options: flags.FlagValues, arguments: list[str]) -> None:
    from jaxcur.search.store.export import export_csv

    export_csv(arguments[0], common.required(options, "out"))
