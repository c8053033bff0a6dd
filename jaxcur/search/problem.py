"""One run of a search: what it may ask for, and the record of what it did."""

import itertools
import math
import random
from collections.abc import Callable, Hashable, Iterable, Mapping, Sequence
from typing import NamedTuple

from jaxcur.curricula.space import Space
from jaxcur.curricula.stage import Curriculum
from jaxcur.errors import InputError

Evaluate = Callable[[list[Curriculum]], Iterable[float]]
Costs = Mapping[Hashable, int]  # The learning steps of each run that a curriculum needs.
_LISTED = 200_000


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
    ) -> None:
        self.space = Space.of(tasks, max_length)
        self.tasks, self.max_length = self.space.names, self.space.max_length
        self.budget = self.space.size if budget is None else min(budget, self.space.size)
        self.rng = random.Random(seed)
        self.values: dict[Curriculum, float] = {}
        self.history: list[Progress] = []
        self.canonical = canonical
        self._evaluate, self._costs = evaluate, costs
        self._paid: set[Hashable] = set()

    def evaluate(self, curricula: Iterable[Sequence[str]]) -> list[float]:
        """Returns the values of a batch. A curriculum that was seen before is free."""
        batch = list(map(self.space.check, curricula))
        new = [curriculum for curriculum in dict.fromkeys(batch) if curriculum not in self.values]
        for curriculum in new:
            if len(curriculum) > self.max_length:
                raise InputError(f"curriculum: {list(curriculum)} is longer than max_length")
        if affordable := new[: self.budget - len(self.values)]:
            for curriculum, value in zip(affordable, self._evaluate(affordable), strict=True):
                self._record(curriculum, float(value))
        if len(self.values) == self.budget:
            raise BudgetSpent
        return [self.values[curriculum] for curriculum in batch]

    def _record(self, curriculum: Curriculum, value: float) -> None:
        self.values[curriculum] = value
        _, steps, best = self.history[-1] if self.history else (0, 0, -math.inf)
        costs = self._costs(curriculum)
        steps += sum(cost for run, cost in costs.items() if run not in self._paid)
        self._paid.update(costs)
        self.history.append(Progress(len(self.values), steps, value if value > best else best))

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
        if kind == "move" and removed:
            tasks.insert(self.rng.randrange(len(tasks) + 1), removed)
        elif kind != "delete" and unused:
            tasks.insert(place, self.rng.choice(unused))
        return tuple(tasks)
