"""Training."""

from benchmarks.paths.timing import Case

TITLE = "Training"
CASES: list[Case] = []
