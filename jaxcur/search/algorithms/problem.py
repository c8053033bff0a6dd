"""One run of a search: what it may ask for, and the record of what it did."""

import dataclasses
import itertools
import math
import random
import time
from collections.abc import Callable, Hashable, Iterable, Iterator, Mapping, Sequence
from typing import NamedTuple, Self, TypeVar

from jaxcur.errors import InputError
from jaxcur.search.algorithms.leader import Leader
from jaxcur.search.space import Curriculum, Space

Evaluate = Callable[[list[Curriculum]], Iterable[float]]
Costs = Mapping[Hashable, int]  # The learning steps of each run that a curriculum needs.
_LISTED = 200_000
_Item = TypeVar("_Item")


class Request(NamedTuple):
    """A trial to train: on a curriculum and then on the final task. `AskTell.ask` hands these out.

    Attributes:
      curriculum: The stages' names.
      trial: The trial's number, from which its random numbers should be made.
    """

    curriculum: Curriculum
    trial: int


class PrefixedRequest(Request):
    """A request whose `trained` is the start of its curriculum that the trial has been through."""

    trained: Curriculum = ()

    def __new__(cls, curriculum: Curriculum, trial: int, trained: Curriculum = ()) -> Self:
        request = super().__new__(cls, curriculum, trial)
        # `trained` is not a field, so the request still unpacks as a pair.
        request.trained = trained
        return request


class TrialResult(NamedTuple):
    """The outcome of one `Request`."""

    value: float  # NaN if the weights diverged.
    # The steps of each run that the trial needs. Empty if a job has failed.
    steps: Mapping[Hashable, int]


@dataclasses.dataclass(frozen=True, kw_only=True)
class TrialSource:
    """Trains single trials, for a search that decides how many each curriculum gets.

    Attributes:
      run: Returns the result of each request in a batch.
      runs_of: Names the runs that a curriculum needs: one for each stage, then the final tasks'.
      most: Trials are numbered below this.
      usual: The number of trials that the other searches give each curriculum.
      width: The fewest trials to ask for at once.
    """

    run: Callable[[Sequence[Request]], list[TrialResult]]
    runs_of: Callable[[Curriculum], Sequence[Hashable]]
    most: int
    usual: int
    width: int = 1


class BudgetSpent(Exception):
    """Ends a search from inside `Problem.evaluate`. A search need not catch it."""


class Answer(NamedTuple):
    """What a search returns."""

    curriculum: Curriculum
    # The finalists that a race could not tell from the winner.
    runners_up: Sequence[Curriculum] = ()
    raced: bool = False  # Whether the finalists were compared on further trials.


class Progress(NamedTuple):
    """A search's state after one evaluation."""

    evaluations: int
    steps: int  # Of learning, where shared prefixes and identical agents count once.
    best: float


class Problem:
    """What a search receives: the curricula that it may try, and a record of those that it has.

    A search is a function of a `Problem`. Its answer is the best curriculum that it evaluates.
    `Evaluator.problem` and `Table.problem` make the problem of an experiment.

    Args:
      evaluate: Returns the value of each curriculum in a list. Greater is better.
      tasks: The source tasks' names, or a whole space of curricula.
      max_length: The most stages in a curriculum. A space has its own.
      budget: The most distinct curricula to evaluate. By default, all of them.
      seed: Seeds `rng`.
      canonical: Drops the tasks of a curriculum whose effect on the agent is erased.
      costs: Returns the learning steps of each run that an evaluated curriculum needs. Runs with
        equal keys count once.
      step_budget: The learning steps after which the search is ended.
      seconds: The time after which the search is ended.
      source: Trains single trials. By default, a curriculum's value is its only trial.
      on_best: Called with each new best curriculum and its value.
      on_share: Called with the share of its budget that the `auto` search has spent.

    Attributes:
      space: The curricula that are allowed.
      tasks: The names of the stages, which in the paper's space are the source tasks.
      max_length: The most stages in a curriculum.
      budget: The most distinct curricula that the search may evaluate.
      rng: The source of the search's randomness, a `random.Random`.
      values: Each curriculum evaluated so far, with its value: NaN if its weights diverged.
      history: The evaluations, the learning steps and the best value, after each evaluation.
      canonical: Drops the tasks whose effect on the agent is erased. The result is never worse.
      steps: The learning steps spent so far.
      trial_values: For each curriculum that has had single trials, their values by trial.
      run_steps: The learning steps of one whole trial of each curriculum.
      lost_trials: How many trials have failed, at an unknown cost.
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
        on_best: Callable[[Curriculum, float], None] | None = None,
        on_share: Callable[[float], None] | None = None,
    ) -> None:
        self.space = Space.of(tasks, max_length)
        self.tasks, self.max_length = self.space.names, self.space.max_length
        self.budget = self.space.size if budget is None else min(budget, self.space.size)
        self.rng = random.Random(seed)
        self.values: dict[Curriculum, float] = {}
        self.history: list[Progress] = []
        self.canonical = canonical
        self._evaluate = evaluate
        self._costs = costs
        self._on_best = on_best or _ignore
        self._on_share = on_share or _ignore
        self._paid: set[Hashable] = set()
        self.steps = 0
        self.step_budget = step_budget
        self.seconds = seconds
        self._started = time.monotonic()
        self._source = source
        self.trial_values: dict[Curriculum, dict[int, float]] = {}
        self._leader = Leader(self.space, self.values)
        self._stage_steps: dict[Hashable, list[float]] = {}  # By the stage.
        self.run_steps: dict[Curriculum, float] = {}
        self.lost_trials = 0

    @property
    def source(self) -> TrialSource:
        """Trains single trials. If none was given, a curriculum's value is its only trial."""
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
        """The share of the time limit that has passed, or 0 without a limit."""
        return (time.monotonic() - self._started) / self.seconds if self.seconds else 0

    def report_share(self, share: float) -> None:
        """Tells the problem's `on_share` how much of its budget the search has spent.

        Args:
          share: From 0 to about 1.
        """
        self._on_share(share)

    def _check_limits(self) -> None:
        is_spent = self.steps >= (self.step_budget or math.inf) or self.share_of_time >= 1
        if self.values and is_spent:
            raise BudgetSpent

    def evaluate(self, curricula: Iterable[Sequence[str]]) -> list[float]:
        """Evaluates a batch of curricula. A curriculum that was evaluated before is free.

        Args:
          curricula: Each is a sequence of stages' names. A large batch trains faster.

        Returns:
          The value of each curriculum. It can be -∞, or NaN if the weights diverged.

        Raises:
          BudgetSpent: To end the search, once a budget is spent. A search need not catch it.
          InputError: If a curriculum is not in the space.
        """
        batch = list(map(self.space.check, curricula))
        new = [curriculum for curriculum in dict.fromkeys(batch) if curriculum not in self.values]
        for curriculum in new:
            if len(curriculum) > self.max_length:
                raise InputError(
                    f"curriculum: {list(curriculum)} is longer than max_length, which is "
                    f"{self.max_length}"
                )
        for part in self._parts(new[: self.budget - len(self.values)]):
            for curriculum, value in zip(part, self._evaluate(part), strict=True):
                self._pay(costs := self._costs(curriculum))
                self.run_steps[curriculum] = sum(costs.values()) / self.source.usual
                self._record(curriculum, float(value))
        if len(self.values) == self.budget:
            raise BudgetSpent
        return [self.values[curriculum] for curriculum in batch]

    def run_trials(self, requests: Sequence[Request]) -> dict[Request, float]:
        """Trains single trials, and keeps each curriculum's mean so far in `values`.

        Args:
          requests: Pairs of a curriculum and the number of a trial.

        Returns:
          The value of each request, except for those of new curricula beyond `budget`.

        Raises:
          BudgetSpent: Once the budget of steps or of time is spent.
        """
        new = [c for c in dict.fromkeys(c for c, _ in requests) if c not in self.values]
        beyond_budget = set(new[self.budget - len(self.values) :])
        allowed = [request for request in requests if request.curriculum not in beyond_budget]
        values = {}
        for part in self._parts(allowed):
            for request, result in zip(part, self.source.run(part), strict=True):
                values[request] = result.value
                self._record_trial(request, result)
        return values

    def _record_trial(self, request: Request, result: TrialResult) -> None:
        curriculum, trial = request
        self._pay({(run, trial): steps for run, steps in result.steps.items()})
        if not result.steps:
            self.lost_trials += 1
        for run, steps in result.steps.items():
            self._stage_steps.setdefault(_stage_of(run), []).append(steps)
        self.run_steps[curriculum] = sum(result.steps.values())
        by_trial = self.trial_values.setdefault(curriculum, {})
        by_trial[trial] = result.value
        self._record(curriculum, sum(by_trial.values()) / len(by_trial))

    def extra_steps(self, request: Request) -> float:
        """Estimates what a trial would cost, from the latest runs of its stages.

        Args:
          request: A curriculum and the number of a trial.

        Returns:
          The learning steps of those of the trial's runs that are not trained yet.
        """
        needed = self.source.runs_of(request.curriculum)
        runs = [run for run in needed if (run, request.trial) not in self._paid]
        usual = self.steps / max(1, len(self._paid))
        known = [self._stage_steps.get(_stage_of(run), [usual])[-5:] for run in runs]
        return sum(sum(steps) / len(steps) for steps in known)

    def _parts(self, batch: list[_Item]) -> Iterator[list[_Item]]:
        """Yields a batch in parts, so that a search cannot run far past its steps or its time."""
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
                self._on_best(leader, best)
        elif value > best:
            best = value
            self._on_best(curriculum, value)
        self.history.append(Progress(len(self.values), self.steps, best))

    def best_evaluated(self) -> Answer:
        """Gives the answer of a search that only evaluates.

        Returns:
          The curriculum with the best value so far.
        """
        return Answer(self.ranked()[0])

    def ranked(self, curricula: Iterable[Curriculum] | None = None) -> list[Curriculum]:
        """Sorts evaluated curricula by their values.

        Args:
          curricula: Some of the curricula in `values`. By default, all of them.

        Returns:
          The curricula, best first. Among equals the shorter comes first, and NaN comes last.
        """
        chosen = self.values if curricula is None else {c: self.values[c] for c in curricula}
        return self.space.ranked(chosen)

    def sample(self, count: int, *, canonical: bool = False) -> list[Curriculum]:
        """Draws curricula uniformly from those that are not yet evaluated.

        Args:
          count: How many to draw.
          canonical: Whether to drop the erased tasks of each curriculum.

        Returns:
          `count` different curricula, or fewer if no more are found.
        """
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
        """Makes a random neighbour of a curriculum.

        Args:
          curriculum: Any curriculum of the space.

        Returns:
          The curriculum with one stage inserted, deleted, replaced or moved. It is in the space.
        """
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
            unused = self.space.next_stages(tasks)  # This includes other durations of a task.
        if kind == "move" and removed:
            tasks.insert(self.rng.randrange(len(tasks) + 1), removed)
        elif kind != "delete" and unused:
            tasks.insert(place, self.rng.choice(unused))
        return tuple(tasks)


def _stage_of(run: Hashable) -> Hashable:
    return run[-1:] if isinstance(run, tuple) else run


def _ignore(*_: object) -> None:
    pass
