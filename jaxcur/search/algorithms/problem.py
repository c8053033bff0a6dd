"""One run of a search: what it may ask for, and the record of what it did."""

import itertools
import math
import random
import time
from collections.abc import Callable, Hashable, Iterable, Iterator, Mapping, Sequence
from typing import NamedTuple, TypeVar

from jaxcur.errors import InputError
from jaxcur.search.algorithms.leader import Leader
from jaxcur.search.algorithms.trials import Request, TrialResult, TrialSource
from jaxcur.search.space import Space
from jaxcur.search.stage import Curriculum

Evaluate = Callable[[list[Curriculum]], Iterable[float]]
Costs = Mapping[Hashable, int]  # The learning steps of each run that a curriculum needs.
_LISTED = 200_000
_Item = TypeVar("_Item")


class BudgetSpent(Exception):
    """Ends a search from inside `Problem.evaluate`. A search need not catch it."""


class Progress(NamedTuple):
    evaluations: int
    steps: int  # Of learning, where shared prefixes and identical agents count once.
    best: float


class Problem:
    """What a search receives. Its answer is the best curriculum that it evaluates.

    Attributes:
      space: The curricula that are allowed.
      tasks: The source tasks' names.
      max_length: The most tasks in a curriculum.
      budget: The most distinct curricula that the search may evaluate.
      rng: The source of the search's randomness.
      values: Each curriculum evaluated so far, with its value: NaN if its weights diverged.
      history: The best value after each evaluation.
      canonical: Drops the tasks whose effect on the agent is erased. The result is never worse.
      steps, step_budget: The learning steps spent, and those after which the search is ended.
      answer: The search's choice, if that is not the curriculum with the best value.
    """

    def __init__(
        self,
        evaluate: Evaluate,
        tasks: Sequence[str] | Space,
        max_length: int,
        *,
        budget: int | None = None,
        seed: int = 0,
        canonical: Callable[[Curriculum], Curriculum] = tuple,
        costs: Callable[[Curriculum], Costs] = lambda curriculum: {},
        step_budget: int | None = None,
        seconds: float | None = None,
        source: TrialSource | None = None,
    ) -> None:
        self.space = Space.of(tasks, max_length)
        self.tasks, self.max_length = self.space.names, self.space.max_length
        self.budget = self.space.size if budget is None else min(budget, self.space.size)
        self.rng = random.Random(seed)
        self.values: dict[Curriculum, float] = {}
        self.history: list[Progress] = []
        self.canonical = canonical
        self._evaluate, self._costs = evaluate, costs
        self.on_best: Callable[[Curriculum, float], None] = _ignore
        self.on_share: Callable[[float], None] = _ignore  # Of its budget, that `auto` has spent.
        self._paid: set[Hashable] = set()
        self.steps, self.step_budget = 0, step_budget
        self.seconds, self._started = seconds, time.monotonic()
        self._source = source
        self.trial_values: dict[Curriculum, dict[int, float]] = {}
        self._leader = Leader(self.space, self.values)
        self._stage_steps: dict[Hashable, list[float]] = {}  # By the stage.
        self.run_steps: dict[Curriculum, float] = {}  # What one whole trial of each takes.
        self.lost_trials = 0  # Those that failed, at an unknown cost.
        self.answer: Curriculum | None = None
        self.runners_up: list[Curriculum] | None = None

    @property
    def source(self) -> TrialSource:
        """Without one of its own, a curriculum's value is its only trial."""
        if self._source:
            return self._source

        def run(requests: Sequence[Request]) -> list[TrialResult]:
            curricula = [request.curriculum for request in requests]
            pairs = zip(curricula, self._evaluate(curricula), strict=True)
            return [TrialResult(float(value), self._costs(c) or {c: 1}) for c, value in pairs]

        # The function's own parallelism is unknown, so it gets batches like the other searches'.
        return TrialSource(
            run=run, runs_of=lambda curriculum: [curriculum], most=1, usual=1, width=8
        )

    @property
    def share_of_time(self) -> float:
        return (time.monotonic() - self._started) / self.seconds if self.seconds else 0

    def _check_limits(self) -> None:
        if self.values and (
            self.steps >= (self.step_budget or math.inf) or self.share_of_time >= 1
        ):
            raise BudgetSpent

    def evaluate(self, curricula: Iterable[Sequence[str]]) -> list[float]:
        """Returns the values of a batch. A curriculum that was seen before is free."""
        batch = list(map(self.space.check, curricula))
        new = [curriculum for curriculum in dict.fromkeys(batch) if curriculum not in self.values]
        for curriculum in new:
            if len(curriculum) > self.max_length:
                raise InputError(f"curriculum: {list(curriculum)} is longer than max_length")
        for part in self._parts(new[: self.budget - len(self.values)]):
            for curriculum, value in zip(part, self._evaluate(part), strict=True):
                self._pay(costs := self._costs(curriculum))
                self.run_steps[curriculum] = sum(costs.values()) / self.source.usual
                self._record(curriculum, float(value))
        if len(self.values) == self.budget:
            raise BudgetSpent
        return [self.values[curriculum] for curriculum in batch]

    def run_trials(
        self, requests: Sequence[Request], *, first_quarter: bool = False
    ) -> dict[Request, float]:
        """Returns the values of single trials, as far as `budget` allows. `values` holds means.

        With `first_quarter`, the final task is cut short where it can be.
        """
        new = [c for c in dict.fromkeys(c for c, _ in requests) if c not in self.values]
        beyond = set(new[self.budget - len(self.values) :])
        run, values = (first_quarter and self.source.first_quarter) or self.source.run, {}
        for part in self._parts(
            [request for request in requests if request.curriculum not in beyond]
        ):
            for request, (value, steps) in zip(part, run(part), strict=True):
                values[request], (curriculum, trial) = value, request
                self._pay({(name, trial): count for name, count in steps.items()})
                self.lost_trials += not steps
                for name, count in steps.items():
                    self._stage_steps.setdefault(_stage_of(name), []).append(count)
                if not first_quarter:
                    own = self.trial_values.setdefault(curriculum, {})
                    own[trial], self.run_steps[curriculum] = value, sum(steps.values())
                    self._record(curriculum, sum(own.values()) / len(own))
        return values

    def extra_steps(self, request: Request) -> float:
        """Estimates the steps that a trial would add."""
        runs = [
            r
            for r in self.source.runs_of(request.curriculum)
            if (r, request.trial) not in self._paid
        ]
        usual = self.steps / max(1, len(self._paid))
        known = [self._stage_steps.get(_stage_of(run), [usual])[-5:] for run in runs]
        return sum(sum(steps) / len(steps) for steps in known)

    def _parts(self, batch: list[_Item]) -> Iterator[list[_Item]]:
        """Under a limit, a batch comes in parts, so that it cannot run far past it."""
        limited = self.step_budget or self.seconds
        size = max(4, 2 * self.source.width, len(self._paid) // 20) if limited else len(batch)
        for first in range(0, len(batch), size or 1):
            self._check_limits()
            yield batch[first : first + size]

    def _pay(self, costs: Costs) -> None:
        self.steps += sum(cost for run, cost in costs.items() if run not in self._paid)
        self._paid.update(costs)

    def _record(self, curriculum: Curriculum, value: float) -> None:
        self.values[curriculum] = value
        best = self.history[-1].best if self.history else -math.inf
        if self.trial_values:  # A mean changes with each trial, and one trial's is mostly luck.
            leader = self._leader.after_trial(curriculum, len(self.trial_values[curriculum]))
            if leader is not None:
                best = self.values[leader]
                self.on_best(leader, best)
        elif value > best:
            best = value
            self.on_best(curriculum, value)
        self.history.append(Progress(len(self.values), self.steps, best))

    def choice(self) -> Curriculum:
        return self.ranked()[0] if self.answer is None else self.answer

    def ranked(self, curricula: Iterable[Curriculum] | None = None) -> list[Curriculum]:
        """Sorts evaluated curricula, by default all of them, best first."""
        chosen = self.values if curricula is None else {c: self.values[c] for c in curricula}
        return self.space.ranked(chosen)

    def sample(self, count: int, *, canonical: bool = False) -> list[Curriculum]:
        """Returns random curricula that are not yet evaluated: fewer if it finds no more."""
        drawn = (self.space.at(self.rng.randrange(self.space.size)) for _ in range(20 * count))
        found: dict[Curriculum, None] = {}
        # Listing takes over when nearly everything has been seen.
        listed = itertools.islice(self.space.curricula(), _LISTED)
        for candidate in itertools.chain(drawn, listed):
            if len(found) == count:
                break
            candidate = self.canonical(candidate) if canonical else candidate
            if candidate not in self.values:
                found[candidate] = None
        return list(found)

    def mutate(self, curriculum: Curriculum) -> Curriculum:
        """Returns the curriculum with one stage inserted, deleted, replaced or moved."""
        tasks = list(curriculum)
        kind = self.rng.choice(["insert", "delete", "replace", "move"]) if tasks else "insert"
        unused = self.space.next_stages(curriculum)
        if kind == "insert" and (len(tasks) == self.max_length or not unused):
            kind = "replace"
        if not tasks and kind != "insert":
            return ()
        place = self.rng.randrange(len(tasks) + (kind == "insert"))
        removed = None if kind == "insert" else tasks.pop(place)
        if kind == "replace" and not self.space.is_plain:
            unused = self.space.next_stages(tasks)  # Among them, other durations of the same task.
        if kind == "move" and removed:
            tasks.insert(self.rng.randrange(len(tasks) + 1), removed)
        elif kind != "delete" and unused:
            tasks.insert(place, self.rng.choice(unused))
        return tuple(tasks)


def _stage_of(run: Hashable) -> Hashable:
    return run[-1:] if isinstance(run, tuple) else run


def _ignore(*_: object) -> None:
    pass
