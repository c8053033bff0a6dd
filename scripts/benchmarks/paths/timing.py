"""What a case is, and how it is timed."""

import contextlib
import dataclasses
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Sequence
from typing import NamedTuple

from benchmarks.measure import REPORTING_JAXCUR, as_newcomer, isolated, peak_megabytes
from jaxcur.text import TextTable

GROWTH = 10

# Takes a size and makes the input, which is not timed. It returns the work, which is.
Prepare = Callable[[int], Callable[[], object]]


@dataclasses.dataclass(frozen=True)
class Case:
    """One path through jaxcur. Each measurement has a new process and an empty folder.

    Attributes:
      name: The command or the call, with what is special about its input.
      unit: What the size counts, such as "steps".
      size: The usual size.
      prepare: A function at the top of a module, or a `functools.partial` of one.
      bare: The same for the bare work: what any program would have to do for this job.
    """

    name: str
    unit: str
    size: int
    prepare: Prepare
    bare: Prepare | None = None


class Cost(NamedTuple):
    seconds: float
    megabytes: float


@dataclasses.dataclass(frozen=True)
class Command:
    """Work that runs `jaxcur` with these arguments in the current folder, with empty caches."""

    arguments: Sequence[str]

    def __call__(self) -> float:
        """Returns the peak megabytes of the command's main process."""
        with as_newcomer() as options:
            command = [sys.executable, "-c", REPORTING_JAXCUR, *self.arguments]
            result = subprocess.run(command, **options | {"cwd": None})
        if result.returncode:
            raise RuntimeError(result.stderr.partition("Name:\t")[0])
        return peak_megabytes(result.stderr)


def _cost(prepare: Prepare, size: int) -> Cost:
    with tempfile.TemporaryDirectory() as folder, contextlib.chdir(folder):
        work = prepare(size)
        started = time.perf_counter()
        result = work()
        seconds = time.perf_counter() - started
    return Cost(seconds, result if isinstance(work, Command) else peak_megabytes())


def _row(case: Case) -> list[str]:
    usual = isolated(_cost, case.prepare, case.size)
    large = isolated(_cost, case.prepare, GROWTH * case.size)
    row = [
        case.name,
        f"{case.size:,} {case.unit}",
        f"{usual.seconds:.3g}",
        f"{large.seconds:.3g}",
        f"{large.seconds / usual.seconds:.1f}",
        f"{usual.megabytes:.0f}",
        f"{large.megabytes:.0f}",
    ]
    if case.bare is None:
        return [*row, "", ""]
    bare = isolated(_cost, case.bare, GROWTH * case.size)
    return [*row, f"{bare.seconds:.3g}", f"{large.seconds / bare.seconds:.1f}"]


def table(title: str, cases: Sequence[Case], only: str = "") -> TextTable:
    """Times the cases whose names contain `only`."""
    rows = []
    for case in cases:
        if only in case.name:
            rows.append(_row(case))
            print(*rows[-1], sep=" | ", file=sys.stderr, flush=True)  # Kept if a later one fails.
    header = ["Path", "Usual size", "Seconds", "At 10×", "Ratio", "Peak MB", "At 10×"]
    return TextTable(title, [*header, "Bare work at 10×, seconds", "× bare"], rows)
