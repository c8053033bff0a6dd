"""When the target is evaluated, on which episodes, and the test of whether it is solved.

No episode serves two purposes.
"""

import itertools
import math
from collections.abc import Iterable, Iterator, Mapping

import numpy as np

from jaxcur.experiments.experiment import Experiment
from jaxcur.learners.session import Session, derived_seeds, trial_seeds
from jaxcur.stats import Interval, mean_and_interval
from jaxcur.storage.archive import Arrays
from jaxcur.tasks.target import reaches
from jaxcur.training.playoff import play_off
from jaxcur.training.record import AgentAt, Measurement, RunRecord
from jaxcur.training.settings import LoopSettings, last_start

ERROR_RATE = 0.05  # The chance of a false pass, over all the tests of a run together.
MOST_EPISODES = 1000  # In one test.
_EFFECT = 0.1  # In standard deviations of an episode's return.
_GIVE_UP = -1.6  # A log likelihood ratio. An agent that is dropped too soon is tested again later.
_RARE_LOSS = 0.05  # The share of lost episodes that must not go unseen.

_AGENT = np.array([0])  # The session's only one.
# The purposes of episodes. Each purpose has seeds of its own.
_TEST = 1
_HELD_OUT = 2
_PLAYOFF = 3
_UNTRAINED = 4
_NEGLIGIBLE_SHARE = 0.01  # Of the return that a run has gained over its untrained agent.


def decision(returns: np.ndarray, threshold: float, earlier_tests: int) -> bool | None:
    """Decides by a sequential test whether an agent's mean return reaches the threshold.

    This is Wald's test between a mean that is a tenth of a standard deviation below the threshold,
    and a mean that is as far above it. With wins and losses, a gap of 0.05 is at least that much.
    The tests of a run share one error rate, so more evaluations are no more chances to be lucky.

    Args:
      returns: [episodes] The returns of this test so far.
      threshold: The return to reach.
      earlier_tests: How many tests the run has had before this one.

    Returns:
      Whether the agent has passed, or None while the test needs more episodes.
    """
    # Over all tests, the errors sum to `ERROR_RATE`.
    error = ERROR_RATE / ((earlier_tests + 1) * (earlier_tests + 2))
    # Until a loss has been seen, the spread of the returns says nothing about losses.
    is_enough = len(returns) >= math.log(error) / math.log(1 - _RARE_LOSS)
    if reaches(returns, threshold).all():
        return is_enough or None
    if (spread := returns.std()) > 0:
        log_ratio = 2 * _EFFECT * (returns - threshold).sum() / spread
    else:
        log_ratio = -len(returns) / 2
    if is_enough and log_ratio >= -math.log(error):
        return True
    return None if log_ratio > _GIVE_UP and len(returns) < MOST_EPISODES else False


class TargetEvaluation:
    """Schedules and plays one run's episodes in the target.

    By default, evaluations cost no more steps than the learning, and far fewer if steps are slow.

    Args:
      experiment: Its final task is the target.
      loop: The settings of the training loop.
      trial: The number of the trial, which decides the seeds.
      teacher_steps: The steps between two updates of the teacher.
    """

    def __init__(
        self, experiment: Experiment, loop: LoopSettings, trial: int, teacher_steps: int
    ) -> None:
        learner, metrics = experiment.base_learner, experiment.metrics
        target = experiment.family.final
        self._target = target
        self._loop = loop
        self._seeds = trial_seeds(experiment.seed, f"\n{target.name}", [trial])
        self._threshold = experiment.goals.threshold
        self._last_start = last_start(experiment)
        self._return_bounds = experiment.return_bounds[experiment.finals[0]]
        self._is_exact = learner.evaluation_episodes(target) == 1  # Every episode is the same.
        self._share = loop.evaluation_share if target.spec.costly_steps else None
        self._is_spaced = not metrics.evaluate_steps
        self._episodes = metrics.evaluation_episodes
        if "evaluation_episodes" not in metrics.model_fields_set:
            usual = loop.costly_episodes if self._share else loop.evaluation_episodes
            self._episodes = 1 if self._is_exact else usual
        updates = 0 if self._share else math.ceil(self._episodes * target.max_steps / teacher_steps)
        every = metrics.evaluate_steps or teacher_steps * max(
            updates, loop.updates_between_evaluations
        )
        self._every = learner.rollout_steps * math.ceil(every / learner.rollout_steps)
        self._growth = 0 if metrics.evaluate_steps else loop.evaluation_growth

    def next_after(self, evaluated_at: int, earlier: Iterable[Measurement]) -> int:
        """Returns an agent's own steps at its next evaluation. The budget has no part in that.

        Args:
          evaluated_at: The agent's steps at its last evaluation, or -1.
          earlier: The agent's evaluations so far. They are read only where their cost matters.
        """
        earliest = evaluated_at + 1.0
        if self._share and self._is_spaced:
            earliest = max(earliest, self._cost(earlier) / self._share)
        if not self._growth:
            return self._every * math.ceil(earliest / self._every)
        due = 0
        while due < earliest:
            due += self._every * max(1, int(self._growth * due / self._every))
        return due

    def _cost(self, measurements: Iterable[Measurement]) -> float:
        """Returns the measurements' steps. An episode of unknown length counts as the longest."""
        longest = self._target.max_steps
        return sum(m.episodes * longest if math.isnan(m.cost) else m.cost for m in measurements)

    def measure(self, session: Session, agent: AgentAt) -> Measurement:
        """Plays one evaluation with the session's agent, which `agent` names."""
        before = session.evaluation_steps[0]
        seeds = derived_seeds(self._seeds, np.array([agent.steps]))
        (mean,) = session.evaluate(self._target, _AGENT, seeds, self._episodes).tolist()
        cost = float(session.evaluation_steps[0] - before)
        return Measurement(agent.steps, mean, cost, self._episodes, agent.name)

    def measure_episodes(self, session: Session, agent: AgentAt) -> tuple[Measurement, np.ndarray]:
        """Like `measure`. It also gives each episode's return, which is slow for some learners."""
        return next(self._rounds(session, agent, _UNTRAINED))

    def is_worth_a_test(self, measured: Measurement, record: RunRecord) -> bool:
        """Whether an evaluation is promising, and a test can be afforded."""
        mean = measured.mean_return
        if not reaches(mean, self._threshold) or (True, mean) <= record.rank:
            return False
        spent = self._cost(record.confirmations)
        is_last_chance = record.steps > self._last_start and not record.is_confirmed
        return (
            self._is_exact
            or is_last_chance
            or spent <= self._loop.confirmation_share * record.steps
        )

    def confirm(
        self, session: Session, evaluated: Measurement, record: RunRecord
    ) -> tuple[Measurement, bool]:
        """Plays new episodes until the sequential test has decided, and says whether it passed.

        The tests of all of a run's agents share one error rate.
        """
        if self._is_exact:
            return evaluated._replace(cost=0, episodes=0), True
        tests = len(record.confirmations)
        for measured, returns in self._rounds(session, evaluated.of, _TEST):
            if (passed := decision(returns, self._threshold, tests)) is not None:
                return measured, passed
        raise AssertionError

    def is_choice_open(self, record: RunRecord) -> bool:
        """Whether luck may have decided which candidate leads, at the end of a run."""
        is_just_solved = record.solved_at == record.steps
        return not (self._is_exact or is_just_solved or record.is_flat)

    def choose(
        self, session: Session, agents: Mapping[AgentAt, Arrays], record: RunRecord
    ) -> tuple[AgentAt, list[Measurement]]:
        """Holds a play-off among some agents, on new episodes.

        Args:
          session: Plays for each agent in turn.
          agents: The arrays of each agent. Among equals, the first agent wins.
          record: The run's record, at the end of the run.

        Returns:
          The winner, and what was measured of each agent.
        """
        returns: dict[AgentAt, np.ndarray] = {}
        costs = dict.fromkeys(agents, 0.0)

        def play(agent: AgentAt, number: int) -> tuple[np.ndarray, float]:
            session.from_arrays(agents[agent])
            played, cost = self._round(session, record.steps, _PLAYOFF, number)
            returns[agent] = np.append(returns.get(agent, []), played)
            costs[agent] += cost
            return played, self._cost([Measurement(agent.steps, math.nan, cost, len(played))])

        budget = math.inf
        negligible = 0.0
        if self._share:  # Steps are costly.
            budget = max(1, self._share * record.steps)
            learned = record.candidates[0].measured.mean_return - record.evaluations[0].mean_return
            negligible = _NEGLIGIBLE_SHARE * learned
        passed = [
            candidate.measured.of for candidate in record.candidates if candidate.is_confirmed
        ]
        winner = play_off(list(agents), play, budget, passed, negligible)
        return winner, [
            Measurement(agent.steps, float(scores.mean()), costs[agent], len(scores), agent.name)
            for agent, scores in returns.items()
        ]

    def held_out(
        self, session: Session, agent: AgentAt, record: RunRecord
    ) -> tuple[Measurement, Interval | None]:
        """Scores the session's agent on new episodes, and gives the 95% interval of the mean."""
        most = 1 if self._is_exact else self._loop.held_out_episodes
        budget = self._share * record.steps / 2 if self._share else math.inf
        for measured, returns in self._rounds(session, agent, _HELD_OUT):
            if len(returns) >= most or (len(returns) > 1 and self._cost([measured]) >= budget):
                break
        interval = mean_and_interval(returns, self._return_bounds)[1]
        return measured, None if math.isnan(interval[0]) else interval

    def _rounds(
        self, session: Session, agent: AgentAt, purpose: int
    ) -> Iterator[tuple[Measurement, np.ndarray]]:
        """Plays rounds without end. Each yields the measurement and all returns so far."""
        returns = np.empty(0)
        total_cost = 0.0
        for number in itertools.count():
            played, cost = self._round(session, agent.steps, purpose, number)
            returns = np.append(returns, played)
            total_cost += cost
            mean = float(returns.mean())
            yield Measurement(agent.steps, mean, total_cost, len(returns), agent.name), returns

    def _round(
        self, session: Session, steps: int, purpose: int, number: int
    ) -> tuple[np.ndarray, float]:
        """Plays a round of episodes, and returns their returns and their steps.

        A round is as large as an evaluation, so that it needs nothing new to be compiled.
        """
        seeds = self._seeds
        for part in (steps, purpose, number):
            seeds = derived_seeds(seeds, np.array([part]))
        before = session.evaluation_steps[0]
        returns = session.episode_returns(self._target, seeds[0], self._episodes)
        return returns, float(session.evaluation_steps[0] - before)
