"""When the target is evaluated, and on which episodes. No episode serves two purposes."""

import itertools
import math
from collections.abc import Iterator, Sequence

import numpy as np

from jaxcur.experiments.experiment import Experiment
from jaxcur.learners.seeds import derived_seeds, trial_seeds
from jaxcur.learners.session import Session
from jaxcur.stats import Interval, mean_and_interval
from jaxcur.tasks.target import reaches
from jaxcur.training.confirmation import decision
from jaxcur.training.record import Measurement, RunRecord
from jaxcur.training.settings import LoopSettings, budget_of, last_start

_AGENT = np.array([0])  # The session's only one.
_TEST, _HELD_OUT = 1, 2  # Each has seeds of its own.


class TargetEvaluation:
    """By default, evaluations cost no more than the learning, and far less if steps are slow."""

    def __init__(
        self, experiment: Experiment, loop: LoopSettings, trial: int, teacher_steps: int
    ) -> None:
        learner, metrics = experiment.base_learner, experiment.metrics
        target = experiment.family.final
        self._target, self._loop, self._total = target, loop, budget_of(experiment)
        self._seeds = trial_seeds(experiment.seed, f"\n{target.name}", [trial])
        self._threshold, self._last_start = experiment.goals.threshold, last_start(experiment)
        self._is_exact = learner.evaluation_episodes(target) == 1  # Every episode is the same.
        self._share = loop.evaluation_share if target.traits.costly_steps else None
        self._episodes, self._is_spaced = metrics.evaluation_episodes, not metrics.evaluate_steps
        if "evaluation_episodes" not in metrics.model_fields_set:
            usual = loop.costly_episodes if self._share else loop.evaluation_episodes
            self._episodes = 1 if self._is_exact else usual
        updates = 0 if self._share else math.ceil(self._episodes * target.max_steps / teacher_steps)
        every = metrics.evaluate_steps or teacher_steps * max(
            updates, loop.updates_between_evaluations
        )
        self._every = learner.rollout_steps * math.ceil(every / learner.rollout_steps)
        self._growth = 0 if metrics.evaluate_steps else loop.evaluation_growth

    def next_after(self, record: RunRecord) -> int:
        """Returns the steps of the next evaluation. Only the last depends on the budget."""
        due, earliest = 0, record.evaluated_at + 1.0
        if self._share and self._is_spaced:
            earliest = max(earliest, self._cost(record.evaluations) / self._share)
        while due < earliest:
            due += self._every * max(1, int(self._growth * due / self._every))
        return min(due, self._total)

    def _cost(self, measurements: Sequence[Measurement]) -> float:
        """Where a learner does not say, each episode is taken to last to its limit."""
        longest = self._target.max_steps
        return sum(m.episodes * longest if math.isnan(m.cost) else m.cost for m in measurements)

    def measure(self, session: Session, steps: int) -> Measurement:
        before, seeds = session.evaluation_steps[0], derived_seeds(self._seeds, np.array([steps]))
        (mean,) = session.evaluate(self._target, _AGENT, seeds, self._episodes).tolist()
        return Measurement(steps, mean, float(session.evaluation_steps[0] - before), self._episodes)

    def is_worth_a_test(self, record: RunRecord) -> bool:
        """Whether the last evaluation is promising, and a test can be afforded."""
        mean = record.evaluations[-1].mean_return
        if not reaches(mean, self._threshold) or (True, mean) <= record.rank:
            return False
        spent = self._cost(record.confirmations)
        is_last_chance = record.steps > self._last_start and not record.is_confirmed
        return (
            self._is_exact
            or is_last_chance
            or spent <= self._loop.confirmation_share * record.steps
        )

    def confirm(self, session: Session, record: RunRecord) -> tuple[Measurement, bool]:
        """Plays new episodes until the sequential test has decided, and says whether it passed."""
        if self._is_exact:
            return record.evaluations[-1]._replace(cost=0, episodes=0), True
        tests = len(record.confirmations)
        for measured, returns in self._rounds(session, record.steps, _TEST):
            if (passed := decision(returns, self._threshold, tests)) is not None:
                return measured, passed
        raise AssertionError

    def held_out(self, session: Session, record: RunRecord) -> tuple[Measurement, Interval | None]:
        """Scores the run's best agent. It also returns the 95% interval of the mean."""
        assert record.best
        most = 1 if self._is_exact else self._loop.held_out_episodes
        budget = self._share * record.steps / 2 if self._share else math.inf
        for measured, returns in self._rounds(session, record.best.steps, _HELD_OUT):
            if len(returns) >= most or (len(returns) > 1 and self._cost([measured]) >= budget):
                break
        interval = mean_and_interval(returns)[1]
        return measured, None if math.isnan(interval[0]) else interval

    def _rounds(
        self, session: Session, steps: int, purpose: int
    ) -> Iterator[tuple[Measurement, np.ndarray]]:
        """Yields all returns so far after each round, whose size is compiled already."""
        before, returns = session.evaluation_steps[0], np.empty(0)
        first = derived_seeds(derived_seeds(self._seeds, np.array([steps])), np.array([purpose]))
        for number in itertools.count():
            (seed,) = derived_seeds(first, np.array([number]))
            returns = np.append(
                returns, session.episode_returns(self._target, seed, self._episodes)
            )
            cost = float(session.evaluation_steps[0] - before)
            yield Measurement(steps, float(returns.mean()), cost, len(returns)), returns
