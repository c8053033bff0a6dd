"""Copies what is sound in a damaged store into a new one."""

from absl import flags

from jaxcur.cli import common

ARGUMENT, COUNT = "STORE", 1


def define(options: flags.FlagValues) -> None:
    flags.DEFINE_string("out", None, "The new store.", options)


def run(options: flags.FlagValues, arguments: list[str]) -> None:
    from jaxcur.search.store_tools import repair

    kept = repair(arguments[0], common.required(options, "out"))
    print(f"{options.out} has {kept['runs']:,} runs and {kept['curricula']:,} curricula.")
    print("What was lost is trained again when a command needs it.")
