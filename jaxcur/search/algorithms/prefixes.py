"""Which starts of curricula a user has trained in ask and tell, and what each stage has cost."""

from collections.abc import Hashable

from jaxcur.search.algorithms.problem import PrefixedRequest, Request
from jaxcur.search.stage import Curriculum

_FINAL = ""  # No stage has this name.


class Prefixes:
    """Tracks which starts of curricula the user has trained, and what each stage has cost."""

    def __init__(self) -> None:
        self._steps: dict[Request, int] = {}  # Of the last stage of each prefix, in each trial.

    @staticmethod
    def runs_of(curriculum: Curriculum) -> list[Curriculum]:
        whole = (*curriculum, _FINAL)
        return [whole[:length] for length in range(1, len(whole) + 1)]

    def marked(self, request: Request) -> PrefixedRequest:
        """Returns the request with the longest start that its trial has trained already."""
        runs = self.runs_of(request.curriculum)[:-1]
        known = (run for run in runs if Request(run, request.trial) in self._steps)
        return PrefixedRequest(*request, trained=max(known, key=len, default=()))

    def add(self, request: Request, steps: int) -> dict[Hashable, int]:
        """Spreads a job's steps over its new runs, and returns the steps of all its runs."""
        runs = [Request(run, request.trial) for run in self.runs_of(request.curriculum)]
        new = [run for run in runs if run not in self._steps]
        each, rest = divmod(steps, len(new) or 1)
        self._steps |= {run: each + rest * (run is new[-1]) for run in new}
        return {run.curriculum: self._steps[run] for run in runs}
