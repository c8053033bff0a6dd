"""Picks the command, parses its flags and turns errors into exit statuses."""

import argparse
import contextlib
import gc
import importlib
import io
import os
import re
import shlex
import signal
import sys
from collections.abc import Sequence
from types import ModuleType
from typing import NoReturn

from absl import flags

import jaxcur
from jaxcur.cli import notices
from jaxcur.errors import InputError, TrainingError, keyword, unknown
from jaxcur.experiments.names import BUNDLED
from jaxcur.parallel.processes import SHARED_GPU

_HELP = ("--help", "-h")
# Each is a module here, with a docstring, `define(flags)`, `run(flags, arguments)`, the name of
# its ARGUMENT, and their COUNT as argparse's `nargs`.
COMMANDS = (
    "train",
    "search",
    "evaluate",
    "exhaust",
    "reproduce",
    "compare",
    "export",
    "repair",
    "init",
    "check",
    "calibrate",
)


def main() -> NoReturn:
    # A handler stops the run even where an exception would be swallowed, as in a finalizer.
    signal.signal(signal.SIGINT, _interrupted)
    gc.set_threshold(100_000)  # Imports and tracing make many objects, and little garbage.
    os.environ.update(SHARED_GPU | dict(os.environ))
    for stream in (sys.stdout, sys.stderr):
        if isinstance(stream, io.TextIOWrapper):
            stream.reconfigure(errors="backslashreplace")
    try:
        status = run(sys.argv[1:])
        sys.stdout.flush()
    except BrokenPipeError:
        os._exit(1)
    gc.freeze()  # Otherwise Python spends its exit on collecting JAX's objects.
    sys.exit(status)


def _interrupted(*_: object) -> NoReturn:
    """Leaves at once. Compiled code cannot be interrupted, and a store needs no closing."""
    os.write(2, f"\njaxcur: interrupted; {notices.parting_words()}".rstrip("; ").encode() + b"\n")
    if processes := sys.modules.get("multiprocessing"):
        for child in processes.active_children():
            child.terminate()
    os._exit(130)


def run(argv: Sequence[str]) -> int:
    """Returns 0, 2 for bad input, or 1 for a run that could not go on."""
    notices.typed = shlex.join(["jaxcur", *argv])
    try:
        with notices.as_lines():
            _dispatch(list(argv))
    except (InputError, TrainingError) as error:
        print(f"jaxcur: {error}", *getattr(error, "__notes__", ()), sep="\n", file=sys.stderr)
        return 2 if isinstance(error, InputError) else 1
    return 0


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        raise InputError(f"{message}; {self.format_usage().strip()}")


def _dispatch(argv: list[str]) -> None:
    """absl takes a command's flags, and argparse the command, its arguments and the help."""
    if "--version" in argv:
        return print(f"jaxcur {jaxcur.__version__}")
    if not argv or argv[0] in ("help", *_HELP):
        topics = [word for word in argv if word not in ("help", *_HELP)]
        argv = [*topics[:1], "--help"]
    names = [] if argv[0] in _HELP else [keyword("command", argv[0], COMMANDS)]
    parser, options = _parser(names or COMMANDS), flags.FlagValues()
    if set(_HELP) & set(argv):
        with contextlib.suppress(SystemExit):
            parser.parse_args([*names, "--help"])
        return None
    command = _command(names[0])
    command.define(options)
    try:
        arguments = options([*names, *_normalized(argv[1:])])[1:]
    except flags.UnrecognizedFlagError as error:
        raise unknown("flag", f"--{error.flagname}", [f"--{flag}" for flag in options]) from None
    except flags.Error as error:
        raise InputError(str(error)) from None
    parser.parse_args([*names, *["--"] * bool(arguments), *arguments])
    command.run(options, arguments)


def _parser(names: Sequence[str]) -> _Parser:
    as_written = argparse.RawDescriptionHelpFormatter
    epilog = (
        f"EXPERIMENT is a TOML file, a MiniGrid id or one of {', '.join(BUNDLED)}.\n"
        "For a command's flags, run: jaxcur COMMAND --help"
    )
    parser = _Parser(prog="jaxcur", epilog=epilog, formatter_class=as_written)
    commands = parser.add_subparsers(title="commands", metavar="COMMAND")
    for name in names:
        command, options = _command(name), flags.FlagValues()
        command.define(options)
        text = str(command.__doc__).strip()
        commands.add_parser(
            name,
            help=text.splitlines()[0],
            description=text,
            epilog=_flag_help(options),
            formatter_class=as_written,
        ).add_argument(command.ARGUMENT, nargs=command.COUNT)
    return parser


def _normalized(argv: Sequence[str]) -> list[str]:
    """Accepts hyphens in flags' names, and a list that the shell has split after its commas."""
    words: list[str] = []
    for word in argv:
        if words and words[-1].endswith(",") and not word.startswith("--"):
            words[-1] += word
        else:
            words.append(re.sub(r"^--(no[-_])?([\w-]+)", _flag_name, word))
    return words


def _flag_name(match: re.Match[str]) -> str:
    return f"--{'no' if match[1] else ''}{match[2].replace('-', '_')}"


def _command(name: str) -> ModuleType:
    return importlib.import_module(f"jaxcur.cli.{name}")


def _flag_help(options: flags.FlagValues) -> str:
    lines = ["flags:"] if options else []
    for flag in (options[name] for name in options):
        default = (
            "" if flag.default in (None, "", []) or flag.boolean else f" Default: {flag.default}."
        )
        lines.append(flags.text_wrap(flag.help + default, 96, " " * 21, f"  --{flag.name:<17}"))
    return "\n".join(lines)
