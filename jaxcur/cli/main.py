"""Picks the command, parses its flags and turns errors into exit statuses."""

import gc
import io
import itertools
import os
import pkgutil
import re
import signal
import sys
import textwrap
from collections.abc import Sequence
from typing import NoReturn

from absl import flags

import jaxcur
from jaxcur import headless
from jaxcur.cli.command import Command, Notices
from jaxcur.errors import InputError, TrainingError, keyword, unknown
from jaxcur.experiments.names import BUNDLED
from jaxcur.parallel.processes import (
    SHARED_GPU,
    collect_garbage_seldom,
    leave,
    silence_resource_trackers,
)

_HELP = ("--help", "-h")
_WIDTH = 96
_OVERVIEW = """\
usage: jaxcur COMMAND ...

jaxcur trains reinforcement-learning agents with curricula: an agent practises on easier tasks, so
that it can learn a hard one, the final task.

examples:
  jaxcur train DoorKey-8x8 --out=doorkey    Trains one agent on an environment, given by its id.
  jaxcur play doorkey --video=doorkey.gif   Shows what that agent has learned.
  jaxcur search gridworld-7                 Finds the best order of a bundled experiment's tasks.

commands:
{commands}

Most commands take an experiment, which describes the tasks and the learner. An experiment is a
TOML file, an environment's id, or one of these bundled experiments:
{bundled}

For a command's examples and flags, run: jaxcur COMMAND --help
For jaxcur's version, run: jaxcur --version"""
# Where each `Command` is in this package. Only the module of the command that runs is imported.
COMMANDS = {
    "train": "agents:TRAIN",
    "play": "agents:PLAY",
    "search": "curricula:SEARCH",
    "evaluate": "curricula:EVALUATE",
    "exhaust": "paper_studies:EXHAUST",
    "reproduce": "paper_studies:REPRODUCE",
    "compare": "paper_studies:COMPARE",
    "export": "conversions:EXPORT",
    "repair": "conversions:REPAIR",
    "init": "experiment_files:INIT",
    "check": "experiment_files:CHECK",
    "calibrate": "experiment_files:CALIBRATE",
}


def main() -> NoReturn:
    """Sets this process up as jaxcur's own, runs its command line, and exits."""
    notices = Notices(sys.argv[1:])
    # A handler stops the run even where an exception would be swallowed, as in a finalizer.
    signal.signal(signal.SIGINT, lambda *_: _interrupted(notices))
    silence_resource_trackers()
    collect_garbage_seldom()
    os.environ.update(SHARED_GPU | dict(os.environ))
    for stream in (sys.stdout, sys.stderr):
        if isinstance(stream, io.TextIOWrapper):
            stream.reconfigure(errors="backslashreplace")
    try:
        status = _run(sys.argv[1:], notices)
        sys.stdout.flush()
    except BrokenPipeError:
        os._exit(1)
    gc.freeze()  # Otherwise Python spends its exit on collecting JAX's objects.
    sys.exit(status)


def _interrupted(notices: Notices) -> NoReturn:
    """Leaves at once. Compiled code cannot be interrupted, and a store needs no closing."""
    os.write(2, f"\n{notices.interruption()}\n".encode())
    leave(130)


def run(argv: Sequence[str]) -> int:
    """Runs a command line in a process that goes on afterwards, and returns the exit status.

    The status is 0, or 2 for bad input, or 1 for a run that could not go on.
    """
    return _run(argv, Notices(argv))


def _run(argv: Sequence[str], notices: Notices) -> int:
    try:
        with headless.quiet_media(), notices.as_lines():
            _dispatch(list(argv), notices)
    except (InputError, TrainingError) as error:
        print(f"jaxcur: {error}", *getattr(error, "__notes__", ()), sep="\n", file=sys.stderr)
        return 2 if isinstance(error, InputError) else 1
    return 0


def _dispatch(argv: list[str], notices: Notices) -> None:
    """Prints the version or the help that was asked for, or else runs the command."""
    if "--version" in argv:
        return print(f"jaxcur {jaxcur.__version__}")
    words = [word for word in itertools.dropwhile("help".__eq__, argv) if word not in _HELP]
    if not words:
        return print(_overview())
    name = keyword("command", words[0], list(COMMANDS))
    options = flags.FlagValues()
    command = load_command(name)
    command.define(options)
    shown = {1: "{}", "?": "[{}]", "*": "[{} ...]"}[command.how_many].format(command.argument)
    usage = f"usage: jaxcur {name} {shown}"
    if options:
        usage += " [flags]"
    asks_for_help = words != argv
    if asks_for_help:
        return print(f"{usage}\n\n{command.description}{_flag_help(options)}")
    try:
        arguments = options([name, *_normalized(argv[1:])])[1:]
    except flags.UnrecognizedFlagError as error:
        raise unknown("flag", f"--{error.flagname}", [f"--{flag}" for flag in options]) from None
    except flags.Error as error:
        raise InputError(str(error)) from None
    if command.how_many == 1 and not arguments:
        raise InputError(f"{command.argument} is required; {usage}")
    if command.how_many != "*" and arguments[1:]:
        raise InputError(f"unrecognized arguments: {' '.join(arguments[1:])}; {usage}")
    command.run(options, arguments, notices)


def _overview() -> str:
    """Returns the help that lists the commands."""
    summaries = (load_command(name).description.splitlines()[0] for name in COMMANDS)
    commands = "\n".join(map(_entry, COMMANDS, summaries))
    bundled = _wrapped(", ".join(BUNDLED), first="  ")
    return _OVERVIEW.format(commands=commands, bundled=bundled)


def _flag_help(options: flags.FlagValues) -> str:
    lines = (
        ["\n\nflags (write --name=VALUE, or --name alone to turn a switch on):"] if options else []
    )
    for flag in (options[name] for name in options):
        # To the help of a flag that may be repeated, absl adds a line that says so again.
        text = flag.help.partition(";\n")[0]
        if flag.default not in (None, "", []) and not flag.boolean:
            text += f" Default: {flag.default}."
        lines.append(_entry(f"--{flag.name}", text))
    return "\n".join(lines)


def _entry(name: str, text: str) -> str:
    """Returns one command's or flag's wrapped lines in the help."""
    return _wrapped(text, first=f"  {name:<19}")


def _wrapped(text: str, *, first: str) -> str:
    """Wraps text after `first`, and aligns the later lines. A name with a hyphen stays whole."""
    indent = " " * len(first)
    return textwrap.fill(
        text, _WIDTH, initial_indent=first, subsequent_indent=indent, break_on_hyphens=False
    )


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
    """Spells a typed flag as absl does, so that --no-keep-going becomes --nokeep_going."""
    return f"--{'no' if match[1] else ''}{match[2].replace('-', '_')}"


def load_command(name: str) -> Command:
    """Imports and returns one of the `COMMANDS`."""
    return pkgutil.resolve_name(f"jaxcur.cli.{COMMANDS[name]}")
