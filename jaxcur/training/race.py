"""The rule by which `auto` shares one budget among separate agents.

The *plain* agent trains on the target alone, and the *taught* one on the tasks that a teacher
picks. The *exploring* one is a copy of the taught agent, or else of the plain one, and is made once
there is a solution to imitate. The leaders get equal steps. The others get a small share, so that
they can still take the lead. docs/training/auto.md has the rule in words.
"""

import functools
import math
from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np

from jaxcur.storage.teacher import saved_as
from jaxcur.tasks.target import reaches
from jaxcur.teachers.names import EXPLORING, PLAIN, TAUGHT

_MOST_POINTS = 256  # A `Trend` with so many averages its points in pairs.

_FOLLOWERS_SHARE = 1 / 16  # Of a leader's steps of learning.
# A follower's share while the exploring agent leads alone and its imitation is trusted.
_SMALL_SHARE = 1 / 64
# An agent is on course if it would get there in so many times its steps so far. Exploration is
# tried at half of that, since it changes only a copy.
_PATIENCE = 6
# In the teacher's intervals: how long a new agent is taken to be on course, and how long continuous
# actions are learned from a signal before any exploring. A lucky sequence of forces seldom works
# twice, so it is worth far less than a sequence of discrete moves.
_TRIAL = 4
_WAIT_IF_CONTINUOUS = 32
_LATEST_EPISODES = 128
_NEARLY_ALL = 0.8  # A share of the latest episodes.
_LEAST_REACH = 0.01  # Below this, the variants give no signal either.
_HARDLY_EVER = 0.05  # A share of episodes won.
_CLEARLY = 1.5  # In standard errors.


class Estimate(NamedTuple):
    """A mean, with its standard error."""

    mean: float
    error: float

    def minus(self, other: "Estimate") -> "Estimate":
        """Returns the difference between two independent estimates."""
        return Estimate(self.mean - other.mean, math.hypot(self.error, other.error))


class Pace(NamedTuple):
    """Where a learning curve stands, and how fast it is rising.

    Attributes:
      recent: The curve's mean over the last third of its steps.
      gain: How much higher the last third is than the third before.
    """

    recent: Estimate
    gain: Estimate

    def is_rising(self) -> bool:
        """Whether the gain exceeds its standard error, and is more than rounding."""
        return self.gain.mean > self.gain.error + 1e-6 * abs(self.recent.mean)

    def is_on_course(self, goal: float, patience: float) -> bool:
        """Whether this pace would reach the goal in `patience` times the steps so far."""
        return self.recent.mean + 3 * patience * max(self.gain.mean, 0) >= goal


class Trend:
    """A noisy learning curve, kept as a bounded number of points.

    Attributes:
      points: [points, 2] An agent's steps, and the value at those steps.
    """

    file_names = saved_as("points")

    def __init__(self) -> None:
        self.points = np.empty((0, 2))

    def add(self, steps: int, value: float) -> None:
        """Appends a point, unless its value is NaN or infinite."""
        if not math.isfinite(value):
            return
        if len(self.points) == _MOST_POINTS:
            later = self.points[2:]  # `first` needs the untrained agent's value unchanged.
            self.points = np.vstack([self.points[:2], (later[0::2] + later[1::2]) / 2])
        self.points = np.vstack([self.points, [steps, value]])

    @property
    def steps(self) -> float:
        """The agent's steps when the latest value was added."""
        return float(self.points[-1, 0]) if len(self.points) else 0.0

    @property
    def first(self) -> float:
        """The earliest value, or NaN if there is none."""
        return float(self.points[0, 1]) if len(self.points) else math.nan

    def mean(self, first: float, last: float) -> Estimate:
        """Returns the curve's mean between two counts of steps, or NaN if it has no points."""
        if not len(self.points):
            return Estimate(math.nan, math.nan)
        steps, values = self.points.T
        inside = steps[(steps > first) & (steps < last)]
        edges = np.concatenate([[first], inside, [last]])
        heights = np.interp(edges, steps, values)
        mean = np.trapezoid(heights, edges) / (last - first) if last > first else heights[0]
        # A second difference removes the slope, and has six times the variance of one value.
        bends = np.diff(values[steps >= min(first, last / 3)], 2)
        variance = np.mean(bends**2) / 6 if len(bends) else 0
        return Estimate(float(mean), math.sqrt(variance / (len(inside) + 1)))

    def pace(self) -> Pace:
        """Compares the last third of the steps with the third before."""
        third = self.steps / 3
        gain = self.mean(2 * third, 3 * third).minus(self.mean(third, 2 * third))
        return Pace(recent=self.mean(2 / 3 * self.steps, self.steps), gain=gain)


class Standing:
    """What the rule knows of one agent.

    Args:
      interval: The steps between two updates of the agent's teacher.
      training_goal: The value that `training` should reach, or NaN.

    Attributes:
      steps: The agent's steps of learning and exploration. A copy begins with its original's.
      trial_ends: The steps until which the agent is not judged.
      training: How far its training episodes have come. Without variants that is their return.
        With variants it is their *reach*: the mean of each score times its task's difficulty.
      evaluations: The agent's mean return in the target.
      returns, lengths: [episodes] Those of its latest episodes in the target.
      wins: The share of its last interval's episodes that are known to be wins.
      credit: The intervals of learning that the agent is owed.
    """

    file_names = saved_as("steps trial_ends training evaluations returns lengths wins credit")

    def __init__(self, interval: int, training_goal: float) -> None:
        self.interval = interval
        self.training_goal = training_goal
        self.steps = 0
        self.trial_ends = _TRIAL * interval
        self.training = Trend()
        self.evaluations = Trend()
        self.returns = np.empty(0)
        self.lengths = np.empty(0)
        self.wins = 0.0
        self.credit = 0.0

    def add_steps(self, steps: int) -> None:
        """Counts steps of learning or of exploration."""
        self.steps += steps

    def add_interval(self, progress: float, wins: float | None) -> None:
        """Notes an interval's value of `training`, and its share of wins if that is known."""
        self.training.add(self.steps, progress)
        if wins is not None:
            self.wins = wins

    def add_evaluation(self, mean_return: float) -> None:
        """Notes the agent's mean return in the target, at its present steps."""
        self.evaluations.add(self.steps, mean_return)

    def claim_turn(self, share: float) -> bool:
        """Credits the agent with its share of a round, and returns whether it trains in that."""
        self.credit += share
        if self.credit < 1:
            return False
        self.credit -= 1
        return True

    def add_episodes(self, returns: np.ndarray, lengths: np.ndarray) -> None:
        """Notes episodes in the target. `lengths` is empty if the lengths are unknown."""
        self.returns = np.append(self.returns, returns)[-_LATEST_EPISODES:]
        self.lengths = np.append(self.lengths, lengths)[-_LATEST_EPISODES:]

    def begin_imitating(self) -> None:
        """Starts a new trial, in which the agent is not judged.

        The trial is a long one, since half of it is exploration, and an old agent changes slowly.
        """
        self.trial_ends = self.steps + max(2 * _TRIAL * self.interval, self.steps // 2)

    @property
    def has_goal(self) -> bool:
        """For a taught agent, whether it has easier tasks than the target's own."""
        return not math.isnan(self.training_goal)

    @property
    def is_on_trial(self) -> bool:
        """Whether it is too early to judge the agent."""
        return self.steps < self.trial_ends

    @property
    def is_flat(self) -> bool:
        """Whether nearly all its episodes in the target have the same return."""
        return _are_nearly_all_equal(self.returns)


class _Outlook:
    """An agent's standing at one moment. The pace of each curve is computed at most once."""

    def __init__(self, standing: Standing, threshold: float) -> None:
        self._standing = standing
        self._threshold = threshold

    @functools.cached_property
    def training(self) -> Pace:
        return self._standing.training.pace()

    @functools.cached_property
    def evaluations(self) -> Pace:
        return self._standing.evaluations.pace()

    def is_on_course(self, patience: float) -> bool:
        """Whether either curve would reach its goal in `patience` times the steps so far."""
        if self.training.is_on_course(self._standing.training_goal, patience):
            return True
        return self.evaluations.is_on_course(self._threshold, patience)

    def is_rising(self) -> bool:
        return self.training.is_rising() or self.evaluations.is_rising()


def _are_nearly_all_equal(values: np.ndarray) -> bool:
    if not len(values):
        return False
    return bool(np.isclose(values, np.median(values), rtol=1e-6, atol=0).mean() >= _NEARLY_ALL)


class Race:
    """The rule, for the agents as they stand at one moment.

    Args:
      agents: By name. Those whose weights have diverged are left out.
      threshold: The return to reach, or NaN.
      are_solutions_reliable: Whether the actions of a solution would win again, so that imitating
        them is unlikely to do harm.
    """

    def __init__(
        self,
        agents: Mapping[str, Standing],
        threshold: float,
        *,
        are_solutions_reliable: bool = False,
    ) -> None:
        self._agents = {name: agents[name] for name in (EXPLORING, PLAIN, TAUGHT) if name in agents}
        self._outlooks = {name: _Outlook(standing, threshold) for name, standing in agents.items()}
        self._threshold = threshold
        with_signal = [name for name in (PLAIN, TAUGHT) if self._has_signal(name)]
        self.has_signal = bool(with_signal)  # If not, only exploration can give one.
        # With a sparse reward, imitation helps late. Early on, the exploring agent spends half of
        # its steps on searching for solutions, so it often trails an agent that it would overtake.
        self._trusts_imitation = are_solutions_reliable and PLAIN not in with_signal
        # In order of precedence. Any other agent leads only by having the best return.
        self._hopeful = with_signal
        if EXPLORING in agents and self._is_imitation_paying():
            self._hopeful = [EXPLORING, *with_signal]

    def best(self) -> str:
        """Returns the agent with the best recent return in the target."""

        def merit(name: str) -> tuple[float, bool]:
            return self._outlooks[name].evaluations.recent.mean, name in self._hopeful

        return max(self._agents, key=merit)

    def leaders(self) -> list[str]:
        """Returns the agents that get a full share. The first is the most promising one."""
        if self._is_plain_enough():
            return [PLAIN, TAUGHT] if self._may_be_faster(TAUGHT, PLAIN) else [PLAIN]
        on_course = [name for name in self._hopeful if self._is_on_course(name, _PATIENCE)]
        if math.isnan(self._threshold):
            leaders = [*self._leaders_by_return(), *on_course]
            if self._is_plain_misled(leaders):
                leaders.append(TAUGHT)
            return list(dict.fromkeys(leaders))
        if EXPLORING in self._hopeful and self._is_rising(EXPLORING):
            return [EXPLORING]
        return on_course[:1] or self._leaders_by_return()

    def shares(self, leaders: Sequence[str]) -> dict[str, float]:
        """Returns each agent's share of the next round. A leader's share of 1 is one interval."""
        is_settled = self._trusts_imitation and list(leaders) == [EXPLORING]
        others_share = _SMALL_SHARE if is_settled else _FOLLOWERS_SHARE
        return {name: 1 if name in leaders else others_share for name in self._agents}

    def _is_plain_enough(self) -> bool:
        """Whether the plain agent improves, and meets every task that the taught agent could meet.

        Then there is no easier task to hope for, and noisy evaluations should not take the plain
        agent's lead.
        """
        if self._hopeful != [PLAIN, TAUGHT] or self._agents[TAUGHT].has_goal:
            return False
        return self._is_rising(PLAIN)

    def _is_plain_misled(self, leaders: list[str]) -> bool:
        """Whether the plain agent leads without winning, while the taught one wins easier tasks.

        Under a misleading dense reward, the return can keep rising slowly although the task is
        never won. Without a threshold, only the lack of wins shows that.
        """
        if PLAIN not in leaders or TAUGHT not in self._agents:
            return False
        plain, taught = self._agents[PLAIN], self._agents[TAUGHT]
        return taught.has_goal and plain.wins < _HARDLY_EVER and taught.wins > plain.wins

    def _leaders_by_return(self) -> list[str]:
        """Returns the best agent, and any that may overtake it."""
        best = self.best()
        others = [name for name in self._hopeful or self._agents if name != best]
        rising = [name for name in others if self._is_rising(name)]
        if self._is_rising(best):
            return [best, *(name for name in rising if self._may_be_faster(name, best))]
        return [best, *(rising or others)]

    def _may_be_faster(self, name: str, other: str) -> bool:
        """Compares two agents' returns in the target after equally many steps.

        Plain training is what must not be lost, so it has the benefit of any doubt. A taught
        agent's gains reach the target last, so its gains in easier variants count too.
        """
        agent = self._agents[name]
        if name == TAUGHT and agent.has_goal and self._outlooks[name].training.is_rising():
            return True
        curve, other_curve = agent.evaluations, self._agents[other].evaluations
        last = min(curve.steps, other_curve.steps)
        lead, error = curve.mean(last / 2, last).minus(other_curve.mean(last / 2, last))
        return lead >= -_CLEARLY * error if name == PLAIN else lead > _CLEARLY * error

    def _is_imitation_paying(self) -> bool:
        """Whether the exploring agent is clearly ahead of its original, or need not be."""
        if self._trusts_imitation or not self.has_signal or self._agents[EXPLORING].is_on_trial:
            return True
        copy = self._outlooks[EXPLORING]
        original = self._outlooks.get(TAUGHT) or self._outlooks[PLAIN]
        lead, error = copy.training.recent.minus(original.training.recent)
        return lead > _CLEARLY * error

    def _has_signal(self, name: str) -> bool:
        """Whether an agent's training episodes differ enough to learn from, or may yet do so."""
        if not (agent := self._agents.get(name)):
            return False
        if name == PLAIN:
            return not agent.is_flat or self._outlooks[name].is_on_course(_PATIENCE)
        return agent.is_on_trial or self._outlooks[name].training.recent.mean > _LEAST_REACH

    def _is_on_course(self, name: str, patience: float) -> bool:
        return self._agents[name].is_on_trial or self._outlooks[name].is_on_course(patience)

    def _is_rising(self, name: str) -> bool:
        return self._agents[name].is_on_trial or self._outlooks[name].is_rising()

    def needs_exploring(self, *, reports_success: bool, is_continuous: bool) -> bool:
        """Whether no agent is getting there, and the reward gives little hint of the way.

        Args:
          reports_success: Whether the task, or the user's `success`, tells a win from a loss.
          is_continuous: Whether the actions are continuous.
        """
        if not (plain := self._agents.get(PLAIN)):
            return False
        wait = _WAIT_IF_CONTINUOUS if is_continuous and self.has_signal else _TRIAL
        if max(agent.steps for agent in self._agents.values()) < wait * plain.interval:
            return False
        if any(self._is_on_course(name, _PATIENCE / 2) for name in self._hopeful):
            return False
        has_stalled = not any(map(self._is_rising, self._hopeful))
        if math.isnan(self._threshold):
            # An agent whose return has ever risen may have mastered the task, for all we know.
            untrained = plain.evaluations.first
            has_never_risen = plain.is_flat and reaches(untrained, np.median(plain.returns))
            return has_stalled and (reports_success or bool(has_never_risen))
        # Where episodes end at different times, as with a robot that falls, that is a hint too.
        is_sparse = has_stalled and _are_nearly_all_equal(plain.lengths)
        return reports_success or plain.is_flat or is_sparse
