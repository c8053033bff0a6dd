"""Decides both which curricula to try and how many trials each gets, within a budget of steps.

It spreads single trials by Thompson sampling, with a preference for what is cheap, and then races
the most promising curricula. The constants were chosen on the bundled experiments.
"""

import collections
import functools
import itertools
import math
from collections.abc import Iterable, Sequence

import numpy as np

from jaxcur.search.algorithms.gaussian_process import CurriculumFeatures, Posterior
from jaxcur.search.algorithms.names import auto_curricula
from jaxcur.search.algorithms.problem import Problem
from jaxcur.search.algorithms.trials import Request
from jaxcur.search.stage import Curriculum

# Shares of the budget.
_FIRST_BATCH, _EXPLORATION, _DONE = 0.04, 0.75, 0.9
_SMALL = 0.3  # A space is small if one trial of everything costs no more.
_ROUNDS, _SHARED_TRIALS = 30, 12  # In the exploration.
_SPREAD = 0.55  # Of the posterior: below 1, the search exploits more.
_COST_WEIGHT = 0.07  # What an average trial's cost takes off a draw, in deviations of the prior.
_FINALISTS, _LAST_FINALISTS = 16, 8
_LISTED = 20_000  # In a space up to this size, every curriculum is a candidate.
_PRICED = 500  # The candidates in a round whose cost is estimated.
_PARENTS, _MUTANTS, _RANDOM_CANDIDATES = 20, 300, 60
# Two finalists are compared directly if they share this part of their trials, and this many.
_ALIKE, _FEWEST_PAIRS = 0.5, 3
_DOUBT = 0.1  # A runner-up is better than the winner with at least this chance.


def auto_search(problem: Problem) -> None:
    search = _Auto(problem)
    try:
        search.begin()
        # A race leaves some of the budget if there are no more trials for its finalists.
        while search.explore_and_race():
            pass
    finally:  # A limit or Ctrl-C may end it anywhere.
        search.conclude()


class _Auto:
    def __init__(self, problem: Problem) -> None:
        self._problem, self._source = problem, problem.source
        self._rng = np.random.default_rng(problem.rng.getrandbits(64))
        self._features = CurriculumFeatures(problem.space)
        self._trials: dict[Curriculum, dict[int, float]] = collections.defaultdict(dict)
        self._budget = problem.step_budget or math.inf

    @property
    def _spent(self) -> float:
        """The share of the budget, or of the time, whichever is further gone."""
        return max(self._problem.steps / self._budget, self._problem.share_of_time)

    @property
    def _steps_of_a_trial(self) -> float:
        return max(1, self._problem.steps / max(1, self._trials_with_steps))

    @property
    def _trials_with_steps(self) -> int:
        return sum(map(len, self._trials.values())) - self._problem.lost_trials

    def _affordable(self, share: float) -> int:
        """How many trials fit in this share of the budget."""
        return int(np.clip(share * self._trials_with_steps / max(self._spent, 1e-9), 0, 10**5))

    def begin(self) -> None:
        """Starts with single stages, which are cheap, and the prefixes of all other curricula."""
        problem, space = self._problem, self._problem.space
        self._run(
            [((), 0), *((c, 0) for c in problem.sample(min(2, self._source.width), canonical=True))]
        )
        # The budget follows from what a trial costs, which a job that has failed does not show.
        while not self._trials_with_steps and (others := problem.sample(1, canonical=True)):
            self._run([(others[0], 0)])
        if not problem.step_budget:
            curricula = auto_curricula(space)
            self._budget = curricula * self._source.usual * self._steps_of_a_trial
        count = max(self._source.width, self._affordable(_FIRST_BATCH))
        singles = space.extensions(())
        singles = problem.rng.sample(singles, min(len(singles), count // 2))
        self._run((c, 0) for c in dict.fromkeys(map(problem.canonical, singles)))
        # In a small space, every curriculum gets a trial, whatever the model would say.
        more = space.size if space.size <= self._affordable(_SMALL) else count - len(singles)
        self._run((c, 0) for c in problem.sample(more, canonical=True))

    def explore_and_race(self) -> bool:
        """Returns whether enough of the budget is left to do both again."""
        before, tried = self._spent, sum(map(len, self._trials.values()))
        self._explore(_EXPLORATION if before < _EXPLORATION else 1 - (1 - before) / 2)
        self._race()
        return self._spent < _DONE and sum(map(len, self._trials.values())) > tried

    def _explore(self, until: float) -> None:
        while self._spent < until and (pool := self._pool()):
            count = max(self._source.width, self._affordable(_EXPLORATION / _ROUNDS), 1)
            # New curricula share a trial, to share prefixes. It changes, or its luck would mislead.
            shared = int(self._spent / _EXPLORATION * _SHARED_TRIALS) % self._source.most
            posterior = self._posterior(pool)
            draws = posterior.means[:, None] + _SPREAD * posterior.deviations(count, self._rng)
            near = np.argsort((draws.max(0) - draws).min(1), kind="stable")[
                : max(_PRICED, 2 * count)
            ]
            requests = [Request(pool[i], self._next_trials(pool[i], shared, 1)[0]) for i in near]
            costs = (
                np.array(list(map(self._problem.extra_steps, requests))) / self._steps_of_a_trial
            )
            chosen: list[int] = []
            for draw in (draws[near] - _COST_WEIGHT * posterior.scale * costs[:, None]).T[
                : len(near)
            ]:
                draw[chosen] = -np.inf
                chosen.append(int(draw.argmax()))
            self._run(requests[index] for index in chosen)

    def _race(self) -> None:
        """Successive halving by the model's means, so a curriculum can enter in a later round."""
        places = min(_FINALISTS, len(self._eligible()))
        for rounds_left in range(math.ceil(math.log2(max(2, places) / 1.5)), 0, -1):
            field = self._leaders(self._eligible())[:places]
            goal = self._spent + (1 - self._spent) / rounds_left
            while len(field) > 1 and (requests := self._race_round(field, goal - self._spent)):
                self._run(requests)
            places = (len(field) + 1) // 2

    def _race_round(self, field: Sequence[Curriculum], share: float) -> list[Request]:
        """Returns as many new trials for each as fit in this share of the budget."""
        steps = self._affordable(share) * self._steps_of_a_trial
        count = steps / max(1, sum(self._problem.extra_steps(Request(c, -1)) for c in field))
        first = 1 + max(max(self._trials[c]) for c in field)
        requests = (
            Request(c, t) for c in field for t in self._next_trials(c, first, int(count + 0.3))
        )
        return sorted(requests, key=lambda request: request.trial)

    def conclude(self) -> None:
        if not (eligible := self._eligible()):
            return
        posterior = self._posterior(eligible)
        ranked = self._problem.space.ranked(
            dict(zip(eligible, posterior.means.round(9), strict=True))
        )
        draws = dict(
            zip(
                eligible,
                posterior.means[:, None] + posterior.deviations(400, self._rng),
                strict=True,
            )
        )
        winner = self._best_in_common(ranked[:_LAST_FINALISTS])
        close = [c for c in ranked if np.mean(draws[c] > draws[winner]) >= _DOUBT]
        self._problem.answer, self._problem.runners_up = winner, close[:_FINALISTS]

    def _best_in_common(self, leaders: Sequence[Curriculum]) -> Curriculum:
        """Compares the finalists on shared seeds, since the model ignores pairing."""
        best = leaders[0]
        for rival in leaders[1:]:
            ours, theirs = self._trials[best], self._trials[rival]
            common = sorted(ours.keys() & theirs.keys())
            if len(common) < _FEWEST_PAIRS:
                continue
            leads = [theirs[t] - ours[t] for t in common]
            alike = len(common) >= _ALIKE * max(len(ours), len(theirs))
            steady = min(leads) > max(leads) / 2  # A steady lead needs only a few pairs.
            if (alike or steady) and sum(theirs[t] for t in common) > sum(ours[t] for t in common):
                best = rival
        return best

    def _has_value(self, curriculum: Curriculum) -> bool:
        return not math.isnan(self._problem.values.get(curriculum, 0))

    def _eligible(self) -> list[Curriculum]:
        return list(filter(self._has_value, self._problem.values))

    def _posterior(self, candidates: Sequence[Curriculum]) -> Posterior:
        known = self._problem.trial_values | self._trials
        values = {c: list(trials.values()) for c, trials in known.items() if trials}
        return Posterior(self._features, values, candidates)

    def _leaders(self, curricula: Sequence[Curriculum]) -> list[Curriculum]:
        if not curricula:
            return []
        return self._problem.space.ranked(
            dict(zip(curricula, self._posterior(curricula).means, strict=True))
        )

    def _pool(self) -> list[Curriculum]:
        """The curricula that may have another trial."""
        pool = self._eligible()
        if len(self._problem.values) < self._problem.budget:
            pool += self._listed or self._candidates(self._leaders(pool))
        return [
            c
            for c in dict.fromkeys(pool)
            if self._has_value(c) and len(self._trials.get(c, ())) < self._source.most
        ]

    @functools.cached_property
    def _listed(self) -> list[Curriculum]:
        space = self._problem.space
        everything = space.curricula() if space.size <= _LISTED else ()
        return list(dict.fromkeys(map(self._problem.canonical, everything)))

    def _candidates(self, leaders: Sequence[Curriculum]) -> list[Curriculum]:
        """Returns mutations and extensions of the best curricula, and some random ones."""
        problem, parents = self._problem, leaders[:_PARENTS] or [()]
        odds = [1 / rank for rank in range(1, len(parents) + 1)]
        mutants = list(map(problem.mutate, problem.rng.choices(parents, odds, k=_MUTANTS)))
        mutants += map(problem.mutate, mutants[: len(mutants) // 2])
        for parent in problem.rng.choices(parents, odds, k=_PARENTS):
            siblings = [*problem.space.extensions(parent), *problem.space.extensions(parent[:-1])]
            mutants += problem.rng.sample(siblings, min(len(siblings), 8))
        at_random = problem.sample(_RANDOM_CANDIDATES, canonical=True)
        return [*map(problem.canonical, dict.fromkeys(mutants)), *at_random]

    def _next_trials(self, curriculum: Curriculum, first: int, count: int) -> list[int]:
        most, used = self._source.most, self._trials.get(curriculum, {})
        unused = (t % most for t in range(first, first + most) if t % most not in used)
        return list(itertools.islice(unused, count))

    def _run(self, wanted: Iterable[tuple[Curriculum, int]]) -> None:
        problem = self._problem
        requests = [Request(c, t) for c, t in wanted if t not in self._trials.get(c, ())]
        for request, value in problem.run_trials(requests).items():
            self._trials[request.curriculum][request.trial] = value
        problem.on_share(self._spent)
