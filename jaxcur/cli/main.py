"""Picks the command, parses its flags and turns errors into exit statuses."""

import gc
import importlib
import io
import itertools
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
from jaxcur import headless
from jaxcur.cli import notices
from jaxcur.errors import InputError, TrainingError, keyword, unknown
from jaxcur.experiments.names import BUNDLED
from jaxcur.parallel.processes import (
    SHARED_GPU,
    collect_garbage_seldom,
    leave,
    silence_resource_trackers,
)

_HELP = ("--help", "-h")
# Each is a module here, with a docstring, `define(flags)`, `run(flags, arguments)`, the name of
# its ARGUMENT, and their COUNT: 1, "?" for at most one, or "*" for any number.
COMMANDS = (
    "train",
    "play",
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
    silence_resource_trackers()
    collect_garbage_seldom()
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
    leave(130)


def run(argv: Sequence[str]) -> int:
    """Returns 0, 2 for bad input, or 1 for a run that could not go on."""
    notices.typed = shlex.join(["jaxcur", *argv])
    try:
        with headless.quiet_media(), notices.as_lines():
            _dispatch(list(argv))
    except (InputError, TrainingError) as error:
        print(f"jaxcur: {error}", *getattr(error, "__notes__", ()), sep="\n", file=sys.stderr)
        return 2 if isinstance(error, InputError) else 1
    return 0


def _dispatch(argv: list[str]) -> None:
    if "--version" in argv:
        return print(f"jaxcur {jaxcur.__version__}")
    words = [word for word in itertools.dropwhile("help".__eq__, argv) if word not in _HELP]
    if not words:
        return print(_overview())
    name, options = keyword("command", words[0], COMMANDS), flags.FlagValues()
    command = _command(name)
    command.define(options)
    shown = {1: "{}", "?": "[{}]", "*": "[{} ...]"}[command.COUNT].format(command.ARGUMENT)
    usage = f"usage: jaxcur {name} {shown}{' [flags]' * bool(options)}"
    if words != argv:
        return print(f"{usage}\n\n{str(command.__doc__).strip()}{_flag_help(options)}")
    try:
        arguments = options([name, *_normalized(argv[1:])])[1:]
    except flags.UnrecognizedFlagError as error:
        raise unknown("flag", f"--{error.flagname}", [f"--{flag}" for flag in options]) from None
    except flags.Error as error:
        raise InputError(str(error)) from None
    if command.COUNT == 1 and not arguments:
        raise InputError(f"{command.ARGUMENT} is required; {usage}")
    if command.COUNT != "*" and arguments[1:]:
        raise InputError(f"unrecognized arguments: {' '.join(arguments[1:])}; {usage}")
    command.run(options, arguments)


def _overview() -> str:
    summaries = (str(_command(name).__doc__).splitlines()[0] for name in COMMANDS)
    return "\n".join(
        [
            "usage: jaxcur COMMAND ...\n\ncommands:",
            *map(_entry, COMMANDS, summaries),
            f"\nEXPERIMENT is a TOML file, an environment's id or one of {', '.join(BUNDLED)}.",
            "For a command's flags, run: jaxcur COMMAND --help",
        ]
    )


def _flag_help(options: flags.FlagValues) -> str:
    lines = ["\n\nflags:"] if options else []
    for flag in (options[name] for name in options):
        has_default = flag.default not in (None, "", []) and not flag.boolean
        lines.append(
            _entry(f"--{flag.name}", flag.help + f" Default: {flag.default}." * has_default)
        )
    return "\n".join(lines)


def _entry(name: str, text: str) -> str:
    return flags.text_wrap(text, 96, " " * 21, f"  {name:<19}")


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
