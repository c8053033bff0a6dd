"""Writes a policy as an ONNX model, or a store as CSV with a row for each curriculum and trial."""

from pathlib import Path

from absl import flags

from jaxcur.cli import common
from jaxcur.errors import InputError

ARGUMENT, COUNT = "POLICY_OR_STORE", 1


def define(options: flags.FlagValues) -> None:
    flags.DEFINE_string("out", None, "The file to write: FILE.onnx, or a CSV file.", options)


def run(options: flags.FlagValues, arguments: list[str]) -> None:
    source, out = Path(arguments[0]), common.required(options, "out")
    if out.lower().endswith(".onnx"):
        from jaxcur.learners.onnx_export import export_onnx

        return export_onnx(source / "policy.npz" if source.is_dir() else source, out)
    if source.suffix == ".npz" or source.is_dir():
        raise InputError("--out: a policy is exported as ONNX, so name a file that ends in .onnx")
    from jaxcur.search.store_tools import export_csv

    export_csv(arguments[0], out)
