"""Decides both which curricula to try and how many trials each gets, within a budget of steps.

It spreads single trials by Thompson sampling, with a preference for what is cheap, and then races
the most promising curricula. The constants were chosen on the bundled experiments.
"""

import collections
import contextlib
import functools
import itertools
import math
from collections.abc import Iterable, Sequence

import numpy as np

from jaxcur.search.algorithms.gaussian_process import CurriculumFeatures, Posterior
from jaxcur.search.algorithms.problem import Answer, BudgetSpent, Problem, Request
from jaxcur.search.algorithms.searches import auto_curricula
from jaxcur.search.algorithms.selection import (
    FINALISTS,
    draw_parents,
    mutants,
    successive_halving,
    thompson_choices,
)
from jaxcur.search.space import Curriculum

# Shares of the budget.
_FIRST_BATCH = 0.04
_EXPLORATION = 0.75  # The race has the rest.
_DONE = 0.9  # Below this, the search explores and races again.
_SMALL = 0.3  # A space is small if one trial of every curriculum costs no more.

_ROUNDS = 30  # The rounds of the exploration.
_SHARED_TRIALS = 12  # How often in the exploration the trial that new curricula share changes.
_SPREAD = 0.55  # Scales the posterior's deviations. Below 1, the search exploits more.
_COST_WEIGHT = 0.07  # What an average trial's cost takes off a draw, in deviations of the prior.
_PRICED = 500  # The candidates in a round whose cost is estimated.

_LISTED = 20_000  # In a space up to this size, every curriculum is a candidate.
_MUTANTS = 300
_EXTENDED_PARENTS = 20
_EXTENSIONS = 8  # The extensions of each extended parent.
_RANDOM_CANDIDATES = 60

_LAST_FINALISTS = 8
# Two finalists are compared directly if they share this part of their trials, and this many.
_ALIKE, _FEWEST_PAIRS = 0.5, 3
_DOUBT = 0.1  # A runner-up is better than the winner with at least this chance.
_DRAWS_FOR_DOUBT = 400


def auto_search(problem: Problem) -> Answer:
    """Explores and races until the budget of steps is spent, and returns the winner."""
    search = _AutoSearch(problem)
    with contextlib.suppress(BudgetSpent):
        search.begin()
        # A race leaves some of the budget if there are no more trials for its finalists.
        while search.explore_and_race():
            pass
    return search.answer()


def interim_answer(problem: Problem) -> Answer:
    """Returns the winner by the trials that an interrupted search has recorded."""
    return _AutoSearch(problem).answer()


class _AutoSearch:
    def __init__(self, problem: Problem) -> None:
        self._problem = problem
        self._source = problem.source
        self._rng = np.random.default_rng(problem.rng.getrandbits(64))
        self._features = CurriculumFeatures(problem.space)
        self._budget = problem.step_budget or math.inf
        # Each curriculum's values by trial, from the batches that ran to their end.
        self._trials: dict[Curriculum, dict[int, float]] = collections.defaultdict(dict)
        self._trials.update({c: dict(values) for c, values in problem.trial_values.items()})

    @property
    def _spent(self) -> float:
        """The share of the budget, or of the time, whichever is further gone."""
        return max(self._problem.steps / self._budget, self._problem.share_of_time)

    @property
    def _trial_count(self) -> int:
        return sum(map(len, self._trials.values()))

    @property
    def _trials_with_steps(self) -> int:
        return self._trial_count - self._problem.lost_trials

    @property
    def _steps_of_a_trial(self) -> float:
        return max(1, self._problem.steps / max(1, self._trials_with_steps))

    def _affordable(self, share: float) -> int:
        """Returns how many trials fit in this share of the budget."""
        return int(np.clip(share * self._trials_with_steps / max(self._spent, 1e-9), 0, 10**5))

    def begin(self) -> None:
        """Starts with single stages, which are cheap, and the prefixes of all other curricula."""
        problem, space = self._problem, self._problem.space
        self._run_first_trials([(), *problem.sample(min(2, self._source.width), canonical=True)])
        # The budget follows from what a trial costs, which a job that has failed does not show.
        while not self._trials_with_steps and (another := problem.sample(1, canonical=True)):
            self._run_first_trials(another)
        if not problem.step_budget:
            self._budget = auto_curricula(space) * self._source.usual * self._steps_of_a_trial
        count = max(self._source.width, self._affordable(_FIRST_BATCH))
        singles = space.extensions(())
        singles = problem.rng.sample(singles, min(len(singles), count // 2))
        self._run_first_trials(dict.fromkeys(map(problem.canonical, singles)))
        # In a small space, every curriculum gets a trial, whatever the model would say.
        more = space.size if space.size <= self._affordable(_SMALL) else count - len(singles)
        self._run_first_trials(problem.sample(more, canonical=True))

    def explore_and_race(self) -> bool:
        """Returns whether enough of the budget is left to do both again."""
        spent, trials_before = self._spent, self._trial_count
        until = _EXPLORATION if spent < _EXPLORATION else 1 - (1 - spent) / 2
        while self._spent < until and (pool := self._pool()):
            self._run(self._thompson_batch(pool))
        self._race()
        return self._spent < _DONE and self._trial_count > trials_before

    def _thompson_batch(self, pool: Sequence[Curriculum]) -> list[Request]:
        """Chooses a round's trials by draws of their values, less a penalty for their cost."""
        count = max(self._source.width, self._affordable(_EXPLORATION / _ROUNDS), 1)
        posterior = self._posterior(pool)
        draws = posterior.means[:, None] + _SPREAD * posterior.deviations(count, self._rng)
        # Estimating a cost is slow, so only the candidates that come near to winning a draw stay.
        gaps = (draws.max(axis=0) - draws).min(axis=1)
        near = np.argsort(gaps, kind="stable")[: max(_PRICED, 2 * count)]
        # New curricula share a trial, to share prefixes. It changes, or its luck would mislead.
        shared = int(self._spent / _EXPLORATION * _SHARED_TRIALS) % self._source.most
        requests = [Request(pool[i], self._next_trials(pool[i], shared, 1)[0]) for i in near]
        costs = np.array(list(map(self._problem.extra_steps, requests))) / self._steps_of_a_trial
        penalties = _COST_WEIGHT * posterior.scale * costs[:, None]
        return [requests[index] for index in thompson_choices(draws[near] - penalties)]

    def _race(self) -> None:
        """Ranks by the model's means, so a curriculum can enter in a later round."""
        places = min(FINALISTS, len(self._eligible()))
        rounds = math.ceil(math.log2(max(2, places) / 1.5))
        successive_halving(places, rounds, lambda: self._ranked(self._eligible()), self._play_round)

    def _play_round(self, field: Sequence[Curriculum], rounds_left: int) -> None:
        goal = self._spent + (1 - self._spent) / rounds_left
        while len(field) > 1 and (requests := self._trials_for_all(field, goal - self._spent)):
            self._run(requests)

    def _trials_for_all(self, field: Sequence[Curriculum], share: float) -> list[Request]:
        """Returns as many new trials for each curriculum as fit in this share of the budget."""
        steps = self._affordable(share) * self._steps_of_a_trial
        # Nothing has been trained in trial -1, so its cost is that of any new trial.
        steps_for_one_each = sum(self._problem.extra_steps(Request(c, -1)) for c in field)
        count = int(steps / max(1, steps_for_one_each) + 0.3)
        first = 1 + max(max(self._trials[c]) for c in field)
        requests = (
            Request(c, trial) for c in field for trial in self._next_trials(c, first, count)
        )
        return sorted(requests, key=lambda request: request.trial)

    def answer(self) -> Answer:
        """Returns the winner, and the curricula that the model cannot tell from the winner."""
        eligible = self._eligible()
        if not eligible:
            return self._problem.best_evaluated()
        posterior = self._posterior(eligible)
        means = dict(zip(eligible, posterior.means.round(9), strict=True))
        ranked = self._problem.space.ranked(means)
        winner = self._best_on_shared_trials(ranked[:_LAST_FINALISTS])
        samples = posterior.means[:, None] + posterior.deviations(_DRAWS_FOR_DOUBT, self._rng)
        draws = dict(zip(eligible, samples, strict=True))
        close = [c for c in ranked if np.mean(draws[c] > draws[winner]) >= _DOUBT]
        return Answer(winner, runners_up=close[:FINALISTS], raced=True)

    def _best_on_shared_trials(self, leaders: Sequence[Curriculum]) -> Curriculum:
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

    def _is_sound(self, curriculum: Curriculum) -> bool:
        """Whether no trial of the curriculum has diverged or failed. An untried one is sound."""
        return not math.isnan(self._problem.values.get(curriculum, 0))

    def _eligible(self) -> list[Curriculum]:
        """Returns the curricula that have been tried and may win."""
        return list(filter(self._is_sound, self._problem.values))

    def _posterior(self, candidates: Sequence[Curriculum]) -> Posterior:
        known = self._problem.trial_values | self._trials
        values = {c: list(trials.values()) for c, trials in known.items() if trials}
        return Posterior(self._features, values, candidates)

    def _ranked(self, curricula: Sequence[Curriculum]) -> list[Curriculum]:
        """Sorts curricula by the model's means, best first."""
        if not curricula:
            return []
        means = self._posterior(curricula).means
        return self._problem.space.ranked(dict(zip(curricula, means, strict=True)))

    def _pool(self) -> list[Curriculum]:
        """Returns the curricula that may have another trial."""
        pool = self._eligible()
        if len(self._problem.values) < self._problem.budget:
            pool += self._whole_space or self._new_candidates(self._ranked(pool))
        return [
            c
            for c in dict.fromkeys(pool)
            if self._is_sound(c) and len(self._trials.get(c, ())) < self._source.most
        ]

    @functools.cached_property
    def _whole_space(self) -> list[Curriculum]:
        """Returns one curriculum for each distinct agent, or none if the space is too large."""
        space = self._problem.space
        everything = space.curricula() if space.size <= _LISTED else ()
        return list(dict.fromkeys(map(self._problem.canonical, everything)))

    def _new_candidates(self, ranked: Sequence[Curriculum]) -> list[Curriculum]:
        """Returns mutations and extensions of the best curricula, and some random ones."""
        problem = self._problem
        nearby = mutants(problem, ranked, once=_MUTANTS, twice=_MUTANTS // 2)
        for parent in draw_parents(problem, ranked, _EXTENDED_PARENTS):
            relatives = [*problem.space.extensions(parent), *problem.space.extensions(parent[:-1])]
            nearby += problem.rng.sample(relatives, min(len(relatives), _EXTENSIONS))
        at_random = problem.sample(_RANDOM_CANDIDATES, canonical=True)
        return [*map(problem.canonical, dict.fromkeys(nearby)), *at_random]

    def _next_trials(self, curriculum: Curriculum, first: int, count: int) -> list[int]:
        """Returns up to `count` trials that the curriculum has not had, from `first` on."""
        most = self._source.most
        used = self._trials.get(curriculum, {})
        unused = (t % most for t in range(first, first + most) if t % most not in used)
        return list(itertools.islice(unused, count))

    def _run_first_trials(self, curricula: Iterable[Curriculum]) -> None:
        self._run([Request(curriculum, 0) for curriculum in curricula])

    def _run(self, requests: Sequence[Request]) -> None:
        new = [r for r in requests if r.trial not in self._trials.get(r.curriculum, ())]
        for request, value in self._problem.run_trials(new).items():
            self._trials[request.curriculum][request.trial] = value
        self._problem.report_share(self._spent)
