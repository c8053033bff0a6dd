"""Using a trained agent."""

from benchmarks.paths.timing import Case

TITLE = "Using a trained agent"
CASES: list[Case] = []
