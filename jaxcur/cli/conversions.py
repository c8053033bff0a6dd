"""`jaxcur export` and `jaxcur repair`, which write a new file from a policy or a store."""

from pathlib import Path

from absl import flags

from jaxcur.cli import common
from jaxcur.cli.command import Command, Notices
from jaxcur.errors import InputError


def _define_export(options: flags.FlagValues) -> None:
    flags.DEFINE_string(
        "out", None, "The file to write: FILE.onnx, or a CSV file.", flag_values=options
    )


def _export(options: flags.FlagValues, arguments: list[str], notices: Notices) -> None:
    source = Path(arguments[0])
    out = common.required(options, "out")
    if out.lower().endswith(".onnx"):
        from jaxcur.learners.onnx_export import export_onnx

        return export_onnx(source / "policy.npz" if source.is_dir() else source, out)
    if source.suffix == ".npz" or source.is_dir():
        raise InputError("--out: a policy is exported as ONNX, so name a file that ends in .onnx")
    from jaxcur.search.store_tools import export_csv

    export_csv(arguments[0], out)


EXPORT = Command(
    description=(
        "Writes a policy as an ONNX model, or a store as CSV with a row for each curriculum "
        "and trial."
    ),
    argument="POLICY_OR_STORE",
    how_many=1,
    define=_define_export,
    run=_export,
)


def _define_repair(options: flags.FlagValues) -> None:
    flags.DEFINE_string("out", None, "The new store.", flag_values=options)


def _repair(options: flags.FlagValues, arguments: list[str], notices: Notices) -> None:
    from jaxcur.search.store_tools import repair

    kept = repair(arguments[0], common.required(options, "out"))
    print(f"{options.out} has {kept['runs']:,} runs and {kept['curricula']:,} curricula.")
    print("What was lost is trained again when a command needs it.")


REPAIR = Command(
    description="Copies what is sound in a damaged store into a new one.",
    argument="STORE",
    how_many=1,
    define=_define_repair,
    run=_repair,
)
