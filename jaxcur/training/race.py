"""The rule by which `auto` shares one budget among separate agents.

The *plain* agent trains on the target alone, and the *taught* one on the tasks that a teacher
picks. The *exploring* one is a copy of the taught agent, or else of the plain one, and is made once
there is a solution to imitate. The leaders get equal steps. The others get a small share, so that
they can still take the lead. docs/training/auto.md has the rule in words.
"""

import math
from collections.abc import Mapping

import numpy as np

from jaxcur.storage.teacher import saved_as
from jaxcur.tasks.target import reaches
from jaxcur.teachers.names import EXPLORING, PLAIN, TAUGHT
from jaxcur.training.trend import Trend, difference

FOLLOWERS_SHARE = 1 / 16  # Of a leader's steps of learning.
# An agent is on course if it would get there in so many times its steps so far. Exploration is
# tried at half of that, since it changes only a copy.
_PATIENCE = 6
# In the teacher's intervals: how long a new agent is taken to be on course, and how long continuous
# actions are learned from a signal before any exploring. A lucky sequence of forces seldom works
# twice, so it is worth far less than a sequence of discrete moves.
_TRIAL, _WAIT_IF_CONTINUOUS = 4, 32
_LATEST_EPISODES, _NEARLY_ALL = 128, 0.8
_LEAST_REACH = 0.01  # Below this, the variants give no signal either.
_HARDLY_EVER = 0.05  # A share of episodes won.
_CLEARLY = 1.5  # In standard errors.


class Standing:
    """What the rule knows of one agent.

    Args:
      interval: The steps between its teacher's updates.
      training_goal: What `training` should come to, or NaN.

    Attributes:
      steps: Its own, of learning and exploration, with those of any agent that it is a copy of.
      trial_ends: The steps until which it is not judged.
      training: How far its training episodes have come. Without variants that is their return.
        With variants it is their *reach*: the mean of each score times its task's difficulty.
      evaluations: Its mean return in the target.
      returns, lengths: Of its latest episodes in the target.
      wins: The share of its last interval's episodes that are known to be wins.
      credit: The intervals of learning that it is owed.
    """

    file_names = saved_as("steps trial_ends training evaluations returns lengths wins credit")

    def __init__(self, interval: int, training_goal: float) -> None:
        self.interval, self.training_goal = interval, training_goal
        self.steps, self.trial_ends, self.credit = 0, _TRIAL * interval, 0.0
        self.training, self.evaluations = Trend(), Trend()
        self.returns, self.lengths = np.empty(0), np.empty(0)
        self.wins = 0.0

    def tell(self, returns: np.ndarray, lengths: np.ndarray) -> None:
        """Takes episodes in the target. `lengths` is empty if they are unknown."""
        self.returns = np.append(self.returns, returns)[-_LATEST_EPISODES:]
        self.lengths = np.append(self.lengths, lengths)[-_LATEST_EPISODES:]

    def begin_imitating(self) -> None:
        """Gives it a new trial. Half of that is exploration, and an old agent changes slowly."""
        self.trial_ends = self.steps + max(2 * _TRIAL * self.interval, self.steps // 2)

    @property
    def has_goal(self) -> bool:
        """For a taught agent, whether it has easier tasks than the target's own."""
        return not math.isnan(self.training_goal)

    @property
    def is_on_trial(self) -> bool:
        return self.steps < self.trial_ends

    @property
    def is_flat(self) -> bool:
        """Whether nearly all its episodes in the target have the same return."""
        return _are_nearly_all_equal(self.returns)

    def is_on_course(self, threshold: float, patience: float) -> bool:
        """Whether its recent pace would get it there in `patience` times its steps so far."""
        if self.training.is_on_course(self.training_goal, patience):
            return True
        return self.evaluations.is_on_course(threshold, patience)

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
    """

    def __init__(self, agents: Mapping[str, Standing], threshold: float) -> None:
        self._agents = {name: agents[name] for name in (EXPLORING, PLAIN, TAUGHT) if name in agents}
        self._threshold = threshold
        with_signal = [name for name in (PLAIN, TAUGHT) if self._has_signal(name)]
        self.has_signal = bool(with_signal)  # If not, only exploration can give one.
        # In order of precedence. Any other agent leads only by having the best return.
        self._hopeful = with_signal
        if EXPLORING in agents and (not with_signal or self._has_imitation_paid()):
            self._hopeful = [EXPLORING, *with_signal]

    def best(self) -> str:
        """Returns the agent with the best recent return in the target."""

        def merit(name: str) -> tuple[float, bool]:
            return self._agents[name].evaluations.recent, name in self._hopeful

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

    def _is_plain_enough(self) -> bool:
        """Whether the plain agent improves, and meets all the tasks that the taught one could.

        Then there is no easier task to hope for, and noisy evaluations should not take its lead.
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
        agent's gains reach the target last, so those in easier variants count too.
        """
        agent = self._agents[name]
        if name == TAUGHT and agent.has_goal and agent.training.is_rising():
            return True
        own, theirs = agent.evaluations, self._agents[other].evaluations
        last = min(own.steps, theirs.steps)
        lead, error = difference(own.mean(last / 2, last), theirs.mean(last / 2, last))
        return lead >= -_CLEARLY * error if name == PLAIN else lead > _CLEARLY * error

    def _has_imitation_paid(self) -> bool:
        """Whether the exploring agent's training has come clearly further than its original's."""
        copy = self._agents[EXPLORING]
        original = self._agents.get(TAUGHT) or self._agents[PLAIN]
        lead, error = difference(copy.training.last_third(), original.training.last_third())
        return copy.is_on_trial or lead > _CLEARLY * error

    def _has_signal(self, name: str) -> bool:
        """Whether its training episodes differ enough to learn from, or may yet do so."""
        if not (agent := self._agents.get(name)):
            return False
        if name == PLAIN:
            return not agent.is_flat or agent.is_on_course(self._threshold, _PATIENCE)
        return agent.is_on_trial or agent.training.recent > _LEAST_REACH

    def _is_on_course(self, name: str, patience: float) -> bool:
        agent = self._agents[name]
        return agent.is_on_trial or agent.is_on_course(self._threshold, patience)

    def _is_rising(self, name: str) -> bool:
        return self._agents[name].is_on_trial or self._agents[name].is_rising()

    def needs_exploring(self, *, reports_success: bool, is_continuous: bool) -> bool:
        """Whether no agent is getting there, and the reward gives little hint of the way.

        Args:
          reports_success: Whether the task, or the user's `success`, tells a win from a loss.
          is_continuous: Whether the actions are.
        """
        if not (plain := self._agents.get(PLAIN)):
            return False
        wait = _WAIT_IF_CONTINUOUS if is_continuous and self.has_signal else _TRIAL
        if max(each.steps for each in self._agents.values()) < wait * plain.interval:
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
