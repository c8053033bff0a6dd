"""Teaching in your own loop."""

from benchmarks.paths.timing import Case

TITLE = "Teaching in your own loop"
CASES: list[Case] = []
