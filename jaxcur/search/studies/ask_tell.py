"""Any search as ask and tell, for curricula that are trained elsewhere.

The state is only the values told. A new process runs the search again from them, without training.
"""

import collections
import dataclasses
import functools
import heapq
import math
import os
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np

from jaxcur import limits
from jaxcur.errors import InputError, clean_name, warn
from jaxcur.experiments.experiment import Experiment
from jaxcur.experiments.settings import SpaceSettings
from jaxcur.experiments.task_files import identity_with_files
from jaxcur.search.algorithms import names as algorithms
from jaxcur.search.algorithms.prefixes import Prefixes
from jaxcur.search.algorithms.problem import Costs, Problem
from jaxcur.search.algorithms.suspended import Suspended
from jaxcur.search.algorithms.trials import Request, TrialResult, TrialSource
from jaxcur.search.results.finding import OWN_SCORE, Finding
from jaxcur.search.results.held_out_scores import HeldOut
from jaxcur.search.space import Space
from jaxcur.search.stage import Curriculum, describe
from jaxcur.search.studies.find import finding_of
from jaxcur.search.studies.held_out import HELD_OUT_START
from jaxcur.stats import mean_over_trials
from jaxcur.storage.ask_tell_state import StateFile
from jaxcur.validation import Count, Natural, checked, validated

_Told = dict[Request, TrialResult]


class AskTell:
    """A search that you drive: `ask` for trials, train them anywhere, and `tell` their values.

    Args:
      tasks: The source tasks' names, or an experiment, which also has the next three.
      max_length: The most stages in a curriculum. By default, the number of tasks.
      trials: Of each curriculum, by default 10. For "auto", it sets the default budget.
      space: The keys of an experiment file's `[space]` table.
      algorithm, width, budget, step_budget, search_seed: As in `find_curriculum`.
      workers: How many trials you can train at once. "auto" asks for at least that many.
      state: A file that keeps what has been told. The same call goes on from it.
      reuse_prefixes: Whether you keep the agent after each stage of each trial. A request's
        `trained` then names the stages that you need not train again.
      held_out_trials: How many new trials score the choice, and no curriculum, after the search.
    """

    @checked
    def __init__(
        self,
        tasks: Sequence[str] | Experiment,
        algorithm: str | algorithms.Search = "auto",
        *,
        max_length: Natural | None = None,
        trials: Count | None = None,
        space: Mapping[str, Any] | None = None,
        width: Count | None = None,
        budget: Count | None = None,
        step_budget: Count | None = None,
        search_seed: Natural = 0,
        workers: Count = 1,
        state: str | os.PathLike[str] | None = None,
        reuse_prefixes: bool = False,
        held_out_trials: Natural = 0,
    ) -> None:
        allowed = _space(tasks, max_length, space)
        trials = trials or (tasks.trials if isinstance(tasks, Experiment) else 10)
        limits.enforce(max(trials, held_out_trials), limits.TRIALS, "trials", "use fewer")
        search, budget = algorithms.choose(algorithm, allowed, width, budget)
        self._told: _Told = {}
        self._out: dict[Request, Request] = {}  # Those asked for, as they were handed out.
        self._untold: dict[Request, int] = {}  # The round's, each with its place in the round.
        self._unasked: list[tuple[int, Request]] = []  # A heap, so that a retry keeps its place.
        self._has_ended = False
        self._failed: set[Curriculum] = set()
        self._crashes = collections.Counter[Request]()
        known = identity_with_files(tasks) if state and isinstance(tasks, Experiment) else {}
        self._file = StateFile(state, allowed.tasks, known, reuse_prefixes=reuse_prefixes)
        self._prefixes = Prefixes() if reuse_prefixes else None
        try:
            for record in self._file.records:
                self._keep(record)
        except (ValueError, TypeError):
            raise InputError(f"state {state}: not a search's state, or a damaged one") from None
        options = {"budget": budget, "seed": search_seed, "step_budget": step_budget}
        runs_of = Prefixes.runs_of if reuse_prefixes else lambda curriculum: [curriculum]
        source = {"runs_of": runs_of, "usual": trials, "width": workers}
        self._paused = _PausingProblem(self._told, allowed, source, options, held_out_trials)
        self._trials = trials
        self._search = Suspended[list[Request]](functools.partial(self._paused.run, search))

    def _keep(self, record: Mapping[str, Any]) -> None:
        request, steps = Request(tuple(record["curriculum"]), record["trial"]), record["steps"]
        cost = len(request.curriculum) - record.get("trained", 0) + 1 if steps is None else steps
        if not record.get("free"):
            cost = max(1, cost)  # A budget of steps must run out.
        costs: Costs = {} if record.get("failed") else {request.curriculum: cost}
        if costs and self._prefixes:
            costs = self._prefixes.add(request, cost)
        self._told[request] = TrialResult(float(record["value"]), costs)
        self._untold.pop(request, None)
        if record.get("failed") and request.trial < HELD_OUT_START:
            self._failed.add(request.curriculum)

    def _record(self, request: Request, value: float, steps: int | None, **more: bool) -> None:
        if request not in self._told:
            record = {**request._asdict(), "value": value, "steps": steps, **more}
            if self._prefixes:
                asked = self._out.get(request) or self._prefixes.marked(request)
                record["trained"] = len(getattr(asked, "trained", ()))
            self._file.append(record)
            self._keep(record)

    def _missing(self) -> Mapping[Request, int]:
        """Returns the round's trials that lack a value. Without any, it starts the next round."""
        while not (self._untold or self._has_ended):
            wanted = self._search.resume()
            self._unasked = [pair for pair in enumerate(wanted or ()) if pair[1] not in self._told]
            self._untold = {request: place for place, request in self._unasked}
            self._has_ended = wanted is None
        return self._untold

    @property
    def done(self) -> bool:
        return not self._missing()

    @checked
    def ask(self, count: Count | None = None) -> list[Request]:
        """Returns up to `count` new trials. It has none while it waits for the rest of a round."""
        missing = self._missing()
        requests: list[Request] = []
        while self._unasked and len(requests) != count:
            _, request = heapq.heappop(self._unasked)
            if request in missing and request not in self._out:
                self._out[request] = self._prefixes.marked(request) if self._prefixes else request
                requests.append(self._out[request])
        return requests

    @checked
    def tell(self, request: Sequence[Any], value: float, *, steps: Natural | None = None) -> None:
        """Takes a trial's value, where greater is better. The first value told for it stands.

        `steps` count towards `step_budget`. Without them, each stage counts as one. With
        `reuse_prefixes`, they are only those that this job has trained.
        """
        known = self._known(request)
        if isinstance(value, str | bytes) or np.ndim(value) or not hasattr(value, "__float__"):
            raise InputError(f"value: should be one number, not {value!r:.60}")
        self._record(known, float(value), steps)

    @checked
    def retry(self, request: Sequence[Any], *, most: Natural = 3) -> None:
        """For a crashed job. `ask` gives its trial again up to `most` times, and then it fails."""
        known = self._known(request)
        self._crashes[known] += 1
        if self._crashes[known] <= most:
            self._out.pop(known, None)
            if known in self._untold:
                heapq.heappush(self._unasked, (self._untold[known], known))
        else:
            self.fail(known)

    def fail(self, request: Sequence[Any]) -> None:
        """Rules out the trial's curriculum."""
        self._record(self._known(request), math.nan, None, failed=True)

    def _known(self, request: Sequence[Any]) -> Request:
        """It may have been through JSON, or have been asked for before a restart."""
        try:
            known = Request(tuple(request[0]), int(request[1]))
            if known in self._told or known in self._out or known in self._missing():
                return known
        except (TypeError, LookupError):
            pass
        raise InputError(f"request: {request!r:.80} is not one that this search has asked for")

    def run(self, score: Callable[..., float]) -> Finding:
        """Asks and tells to the end, with `score(curriculum, trial)`.

        With `reuse_prefixes`, that also gets the request's `trained`.
        """
        while missing := list(self._missing()):
            for request in missing:
                trained = [self._prefixes.marked(request).trained] if self._prefixes else []
                self.tell(request, score(*request, *trained))
        return self.result()

    def result(self) -> Finding:
        """Returns the choice or, until the search is done, the best so far."""
        self._missing()
        if not self._paused.problem.values:
            raise InputError("no curriculum has all its values yet; ask and tell first")
        found = finding_of(self._paused.problem, OWN_SCORE, self._trials)
        if lost := [tried.curriculum for tried in found.tried if tried.curriculum in self._failed]:
            shown = "; ".join(map(describe, lost[:5])) + "; …" * bool(lost[5:])
            warn(
                f"{len(lost)} curricula were ruled out because a job failed, and the best may be "
                f"among them: {shown}. For a job that has crashed, call retry in place of fail"
            )
        return dataclasses.replace(found, failed=len(lost), held_out=self._paused.held_out)


class _PausingProblem:
    """The search's side: a problem that pauses for the values that it lacks."""

    def __init__(
        self,
        told: _Told,
        space: Space,
        trials: Mapping[str, Any],
        options: Mapping[str, Any],
        held_out_trials: int,
    ) -> None:
        source = TrialSource(run=self._outcomes, most=limits.TRIALS, **trials)
        self._told, self._trials = told, range(source.usual)
        self._held_out_trials = range(HELD_OUT_START, HELD_OUT_START + held_out_trials)
        self.held_out: HeldOut | None = None
        self.problem = Problem(
            self._means, space, space.max_length, costs=self._costs, source=source, **options
        )

    def run(self, search: algorithms.Search, pause: Callable[[list[Request]], None]) -> None:
        self._pause = pause
        algorithms.run_search(search, self.problem)
        if not self._held_out_trials:
            return
        pair = self.problem.choice(), ()
        pairs = [[Request(each, trial) for each in pair] for trial in self._held_out_trials]
        self._outcomes(list(dict.fromkeys(request for both in pairs for request in both)))
        # A trial in which either job failed is left out.
        kept = [both for both in pairs if all(self._told[request].steps for request in both)]
        values = np.array([[self._told[request].value for request in both] for both in kept])
        self.held_out = HeldOut.of(*values.T) if kept else None

    def _outcomes(self, requests: Sequence[Request]) -> list[TrialResult]:
        self._pause(list(requests))
        return [self._told[request] for request in requests]

    def _means(self, curricula: list[Curriculum]) -> list[float]:
        outcomes = self._outcomes([Request(c, trial) for c in curricula for trial in self._trials])
        values = np.reshape([outcome.value for outcome in outcomes], (len(curricula), -1))
        return mean_over_trials(values).tolist()

    def _costs(self, curriculum: Curriculum) -> Costs:
        outcomes = [self._told[Request(curriculum, trial)] for trial in self._trials]
        runs = self.problem.source.runs_of(curriculum)
        return {run: sum(outcome.steps.get(run, 0) for outcome in outcomes) for run in runs}


def _space(
    tasks: Sequence[str] | Experiment, max_length: int | None, space: Mapping[str, Any] | None
) -> Space:
    if isinstance(tasks, Experiment):
        changes = {"max_length": max_length, "space": space}
        changed = tasks.updated(**{k: v for k, v in changes.items() if v is not None})
        return Space(changed.sources, changed.longest, changed.finals, **dict(changed.space))
    names = tuple(clean_name(name) for name in tasks if isinstance(name, str))
    if isinstance(tasks, str) or len(set(names)) < len(tasks):
        raise InputError(f"tasks: should be a list of different names, not {tasks!r:.60}")
    limits.enforce(max(len(names), max_length or 0), limits.TASKS, "tasks", "use fewer")
    settings = validated(SpaceSettings, space or {}, within=["space"])
    return Space(names, len(names) if max_length is None else max_length, **dict(settings))
