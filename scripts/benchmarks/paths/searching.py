"""Searching."""

from benchmarks.paths.timing import Case

TITLE = "Searching"
CASES: list[Case] = []
