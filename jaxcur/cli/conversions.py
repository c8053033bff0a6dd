"""`jaxcur export` and `jaxcur repair`, which write a new file from a policy or a store."""

from pathlib import Path

from absl import flags

from jaxcur.cli import common
from jaxcur.cli.command import Command, Notices
from jaxcur.errors import InputError


def _define_export(options: flags.FlagValues) -> None:
    flags.DEFINE_string(
        "out",
        None,
        "The file to write. Give a name that ends in .onnx for a policy, or a CSV file for a "
        "store.",
        flag_values=options,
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


_EXPORT_HELP = """\
Converts a trained policy to an ONNX model, or a search's stored results to CSV.

examples:
  jaxcur export runs/CartPole-v1 --out=policy.onnx
  jaxcur export results.db --out=results.csv

POLICY_OR_STORE is a policy's file, a folder that `jaxcur train` wrote, or a store. A store is
the SQLite file that a command writes with --store. Its CSV file has a row for each curriculum
and trial. Writing ONNX needs jaxcur's optional extra `onnx`."""

EXPORT = Command(
    description=_EXPORT_HELP,
    argument="POLICY_OR_STORE",
    how_many=1,
    define=_define_export,
    run=_export,
)


def _define_repair(options: flags.FlagValues) -> None:
    flags.DEFINE_string(
        "out",
        None,
        "The file to write the new store to. It must not exist yet.",
        flag_values=options,
    )


def _repair(options: flags.FlagValues, arguments: list[str], notices: Notices) -> None:
    from jaxcur.search.store_tools import repair

    kept = repair(arguments[0], common.required(options, "out"))
    print(f"{options.out} has {kept['runs']:,} runs and {kept['curricula']:,} curricula.")
    print("What was lost is trained again when a command needs it.")


_REPAIR_HELP = """\
Copies the undamaged results of a damaged store into a new store.

example:
  jaxcur repair results.db --out=repaired.db

STORE is the SQLite file that a command wrote with --store. Results that were lost are trained
again when a command needs them."""

REPAIR = Command(
    description=_REPAIR_HELP,
    argument="STORE",
    how_many=1,
    define=_define_repair,
    run=_repair,
)
