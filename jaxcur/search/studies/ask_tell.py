"""Any search as ask and tell, for curricula that are trained elsewhere.

The state is only the values told. A new process runs the search again from them, without training.
"""

import collections
import functools
import heapq
import math
import os
import queue
import threading
import weakref
from collections.abc import Callable, Hashable, Mapping, Sequence
from typing import Any, Generic, TypeVar

import numpy as np

from jaxcur import limits
from jaxcur.errors import InputError, clean_name, warn
from jaxcur.experiments.experiment import Experiment
from jaxcur.experiments.identity import identity_with_files
from jaxcur.experiments.settings import SpaceSettings
from jaxcur.search.algorithms.problem import (
    Answer,
    Costs,
    PrefixedRequest,
    Problem,
    Request,
    TrialResult,
    TrialSource,
)
from jaxcur.search.algorithms.searches import Search, SearchFunction, choose_search, run_search
from jaxcur.search.results.finding import OWN_SCORE, Finding, SearchRecord
from jaxcur.search.results.held_out_scores import HeldOut, HeldOutScores
from jaxcur.search.space import Curriculum, Space, describe
from jaxcur.search.studies.held_out import HELD_OUT_START
from jaxcur.stats import mean_over_trials
from jaxcur.storage.search_files import StateFile
from jaxcur.validation import Count, Natural, checked, validated

_FINAL = ""  # No stage has this name.

Question = TypeVar("Question")

_Told = dict[Request, TrialResult]  # All that the user has told.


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
        share, rest = divmod(steps, len(new) or 1)
        self._steps |= dict.fromkeys(new, share)
        if new:
            self._steps[new[-1]] += rest
        return {run.curriculum: self._steps[run] for run in runs}


class _Abandoned(BaseException):
    pass


class Suspended(Generic[Question]):
    """Steps through a search that is written to call `evaluate`.

    `function(pause)` runs in its own thread, and only while the caller waits in `resume`.
    """

    def __init__(self, function: Callable[[Callable[[Question], None]], object]) -> None:
        self._go: queue.SimpleQueue[bool] = queue.SimpleQueue()
        self._stops: queue.SimpleQueue[Question | BaseException | None] = queue.SimpleQueue()
        self._running = False
        # The thread holds no reference to this object, so that it ends when this is dropped.
        threading.Thread(target=_run, args=(function, self._go, self._stops), daemon=True).start()
        weakref.finalize(self, self._go.put, False)

    def resume(self) -> Question | None:
        """Returns what the function next pauses with, or None when it has ended."""
        if not self._running:  # After Ctrl-C here, it is still on its way to the next stop.
            self._go.put(True)
        self._running = True
        stop = self._stops.get()
        self._running = False
        if stop is None or isinstance(stop, BaseException):
            self._stops.put(stop)  # Every later call gets the same.
        if isinstance(stop, BaseException):
            raise stop
        return stop


def _run(function: Callable[..., object], go: queue.SimpleQueue, stops: queue.SimpleQueue) -> None:
    def pause(question: object) -> None:
        stops.put(question)
        if not go.get():
            raise _Abandoned

    try:
        if go.get():
            function(pause)
        stops.put(None)
    except BaseException as error:
        stops.put(error)


class AskTell:
    """A search that you drive: `ask` for trials, train them anywhere, and `tell` their values.

    Args:
      tasks: The source tasks' names, or an experiment. An experiment also gives the defaults of
        `max_length`, `trials` and `space`.
      max_length: The most stages in a curriculum. By default, the number of tasks.
      trials: Of each curriculum, by default 10. For "auto", it sets the default budget.
      space: The keys of an experiment file's `[space]` table.
      algorithm: A search's name, or a function of a `Problem`.
      width: The parallel search's beam. By default, the number of source tasks.
      budget: The most curricula to evaluate, with the defaults of `find_curriculum`.
      step_budget: The learning steps after which the search ends. "auto" has a default.
      search_seed: Seeds the search's own choices.
      workers: How many trials you can train at once. "auto" asks for at least that many.
      state: A file that keeps what has been told. The same call goes on from it.
      reuse_prefixes: Whether you keep the agent after each stage of each trial. A request's
        `trained` then names the stages that you need not train again.
      held_out_trials: How many new trials score the choice, and no curriculum, after the search.

    Raises:
      InputError: If an argument is wrong, or `state` is damaged or from another search.
    """

    @checked
    def __init__(
        self,
        tasks: Sequence[str] | Experiment,
        algorithm: str | SearchFunction = "auto",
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
        search, budget = choose_search(algorithm, allowed, width, budget)
        self._told: _Told = {}
        self._out: dict[Request, Request] = {}  # The requests that `ask` has handed out.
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
        self._paused = _PausingProblem(
            self._told,
            allowed,
            reuse_prefixes=reuse_prefixes,
            trials=trials,
            held_out_trials=held_out_trials,
            workers=workers,
            budget=budget,
            step_budget=step_budget,
            seed=search_seed,
        )
        self._trials = trials
        self._search = Suspended[list[Request]](functools.partial(self._paused.run, search))

    def _keep(self, record: Mapping[str, Any]) -> None:
        request = Request(tuple(record["curriculum"]), record["trial"])
        steps = record["steps"]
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
        """Whether the search has ended, with any held-out trials."""
        return not self._missing()

    @checked
    def ask(self, count: Count | None = None) -> list[Request]:
        """Hands out trials to train.

        Args:
          count: The most to hand out. By default, all that the search can use now.

        Returns:
          Requests, each with a `curriculum` and a `trial`, from which to seed the training. There
          are none while the search waits for the rest of a round, or once it is done.
        """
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

        Args:
          request: From `ask`. It may have been through JSON.
          value: The score of the agent after the curriculum and the final task.
          steps: The learning steps, which count towards `step_budget`. By default each stage counts
            as one. With `reuse_prefixes`, give only the steps that this job has trained.

        Raises:
          InputError: If the search has not asked for this trial, or the value is not one number.
        """
        known = self._known(request)
        if isinstance(value, str | bytes) or np.ndim(value) or not hasattr(value, "__float__"):
            raise InputError(f"value: should be one number, not {value!r:.60}")
        self._record(known, float(value), steps)

    @checked
    def retry(self, request: Sequence[Any], *, most: Natural = 3) -> None:
        """Reports a crashed job, so that `ask` hands its trial out again.

        Args:
          request: From `ask`.
          most: How often the trial may be tried again. After that, it fails as in `fail`.

        Raises:
          InputError: If the search has not asked for this trial.
        """
        known = self._known(request)
        self._crashes[known] += 1
        if self._crashes[known] <= most:
            self._out.pop(known, None)
            if known in self._untold:
                heapq.heappush(self._unasked, (self._untold[known], known))
        else:
            self.fail(known)

    def fail(self, request: Sequence[Any]) -> None:
        """Reports a trial that cannot be trained, which rules out its curriculum.

        Args:
          request: From `ask`.

        Raises:
          InputError: If the search has not asked for this trial.
        """
        self._record(self._known(request), math.nan, None, failed=True)

    def _known(self, request: Sequence[Any]) -> Request:
        """Checks a request, which may have been through JSON or asked for before a restart."""
        try:
            known = Request(tuple(request[0]), int(request[1]))
            if known in self._told or known in self._out or known in self._missing():
                return known
        except (TypeError, LookupError):
            pass
        raise InputError(f"request: {request!r:.80} is not one that this search has asked for")

    def run(self, score: Callable[..., float]) -> Finding:
        """Asks and tells to the end, one trial after another.

        Args:
          score: Called as `score(curriculum, trial)` for a trial's value. With `reuse_prefixes`,
            its third argument is the request's `trained`.

        Returns:
          What `result` returns.
        """
        while missing := list(self._missing()):
            for request in missing:
                trained = [self._prefixes.marked(request).trained] if self._prefixes else []
                self.tell(request, score(*request, *trained))
        return self.result()

    def result(self) -> Finding:
        """Sums up the search.

        Returns:
          The choice or, until the search is done, the best so far. It prints as a summary.

        Raises:
          InputError: If no curriculum has all its values yet.
        """
        self._missing()
        problem = self._paused.problem
        if not problem.values:
            raise InputError("no curriculum has all its values yet; ask and tell first")
        record = SearchRecord.of(
            problem,
            self._paused.answer or problem.best_evaluated(),
            metric=OWN_SCORE,
            trials=self._trials,
            failed=len(self._failed & problem.values.keys()),
        )
        if lost := [tried.curriculum for tried in record.tried if tried.curriculum in self._failed]:
            shown = "; ".join(map(describe, lost[:5]))
            if len(lost) > 5:
                shown += "; …"
            warn(
                f"{len(lost)} curricula were ruled out because a job failed, and the best may be "
                f"among them: {shown}. For a job that has crashed, call retry in place of fail"
            )
        held_out = self._paused.held_out
        return Finding(record, HeldOutScores(final=held_out) if held_out else None)


class _PausingProblem:
    """The search's side: a problem that pauses for the values that it lacks."""

    def __init__(
        self,
        told: _Told,
        space: Space,
        *,
        reuse_prefixes: bool,
        trials: int,
        held_out_trials: int,
        workers: int,
        budget: int | None,
        step_budget: int | None,
        seed: int,
    ) -> None:
        self._told = told
        self._trials = range(trials)
        self._held_out_trials = range(HELD_OUT_START, HELD_OUT_START + held_out_trials)
        self.answer: Answer | None = None
        self.held_out: HeldOut | None = None
        source = TrialSource(
            run=self._outcomes,
            runs_of=Prefixes.runs_of if reuse_prefixes else lambda curriculum: [curriculum],
            most=limits.TRIALS,
            usual=trials,
            width=workers,
        )
        self.problem = Problem(
            self._means,
            space,
            space.max_length,
            budget=budget,
            seed=seed,
            costs=self._costs,
            step_budget=step_budget,
            source=source,
        )

    def run(self, search: Search, pause: Callable[[list[Request]], None]) -> None:
        self._pause = pause
        self.answer = run_search(search, self.problem)
        if not self._held_out_trials:
            return
        pair = self.answer.curriculum, ()
        pairs = [
            [Request(curriculum, trial) for curriculum in pair] for trial in self._held_out_trials
        ]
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
