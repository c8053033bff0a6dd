"""Picks the command, parses its flags and turns errors into exit statuses."""

import importlib
import io
import os
import re
import signal
import sys
import textwrap
from collections.abc import Sequence
from types import ModuleType
from typing import NoReturn

from absl import flags

import jaxcur
from jaxcur.errors import InputError, TrainingError, keyword, unknown
from jaxcur.experiments.names import BUNDLED

# Each is a module here, with a docstring, ARGUMENTS, `define(flags)` and `run(flags, arguments)`.
COMMANDS = (
    "search",
    "evaluate",
    "exhaust",
    "reproduce",
    "compare",
    "export",
    "init",
    "check",
    "calibrate",
)


def main() -> NoReturn:
    # A handler stops the run even where an exception would be swallowed, as in a finalizer.
    signal.signal(signal.SIGINT, _interrupted)
    for stream in (sys.stdout, sys.stderr):
        if isinstance(stream, io.TextIOWrapper):
            stream.reconfigure(errors="backslashreplace")
    try:
        status = run(sys.argv[1:])
        sys.stdout.flush()
    except BrokenPipeError:
        os._exit(1)
    sys.exit(status)


def _interrupted(*_: object) -> NoReturn:
    """Leaves at once. Compiled code cannot be interrupted, and a store needs no closing."""
    os.write(2, b"\njaxcur: interrupted\n")
    if processes := sys.modules.get("multiprocessing"):
        for child in processes.active_children():
            child.terminate()
    os._exit(130)


def run(argv: Sequence[str]) -> int:
    """Returns 0, 2 for bad input, or 1 for a run that could not go on."""
    try:
        _dispatch(list(argv))
    except (InputError, TrainingError) as error:
        print(f"jaxcur: {error}", *getattr(error, "__notes__", ()), sep="\n", file=sys.stderr)
        return 2 if isinstance(error, InputError) else 1
    return 0


def _dispatch(argv: list[str]) -> None:
    if "--version" in argv:
        return print(f"jaxcur {jaxcur.__version__}")
    if not argv or argv[0] in ("help", "--help", "-h"):
        return _dispatch([argv[1], "--help"]) if argv[1:] else print(_overview())
    name = keyword("command", argv[0], COMMANDS)
    command, options = _command(name), flags.FlagValues()
    command.define(options)
    usage = f"usage: jaxcur {name} {command.ARGUMENTS} [flags]"
    if {"--help", "-h"} & set(argv):
        return print(f"{usage}\n\n{str(command.__doc__).strip()}\n\n{_flag_help(options)}".strip())
    try:
        arguments = options([name, *_normalized(argv[1:])])[1:]
    except flags.UnrecognizedFlagError as error:
        raise unknown("flag", f"--{error.flagname}", [f"--{flag}" for flag in options]) from None
    except flags.Error as error:
        raise InputError(str(error)) from None
    too_few = not arguments and not command.ARGUMENTS.startswith("[")
    if too_few or (arguments[1:] and "..." not in command.ARGUMENTS):
        raise InputError(f"expected one argument, not {len(arguments)}; {usage}")
    command.run(options, arguments)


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


def _overview() -> str:
    lines = [f"  {name:<10} {str(_command(name).__doc__).splitlines()[0]}" for name in COMMANDS]
    return "\n".join(
        [
            "usage: jaxcur COMMAND [arguments] [flags]\n",
            *lines,
            f"\nEXPERIMENT is a TOML file or one of {', '.join(BUNDLED)}.",
            "For a command's flags, run: jaxcur COMMAND --help",
        ]
    )


def _flag_help(options: flags.FlagValues) -> str:
    lines = []
    for flag in (options[name] for name in options):
        default = "" if flag.default is None or flag.boolean else f" Default: {flag.default}."
        indents = {"initial_indent": f"  --{flag.name:<17}", "subsequent_indent": " " * 21}
        lines.append(textwrap.fill(flag.help + default, 96, **indents))  # type: ignore[arg-type]
    return "\n".join(lines)
