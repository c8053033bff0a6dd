"""A play-off chooses a run's agent among its best candidates, on new episodes.

The greatest of many noisy evaluations is often the luckiest. So at the end of a run the leading
agents and the last one play the same new episodes, round by round. One that is clearly behind drops
out at once, and as the episodes are spent the field narrows to two, which so play the most.
"""

import math
import statistics
from collections.abc import Callable, Collection, Sequence
from typing import TypeVar

import numpy as np

from jaxcur.stats import paired_gain, verdict

CANDIDATES = 4  # Besides the last agent. A checkpoint holds the weights of each.
MOST_EPISODES = 200  # For each agent.
_FEWEST_EPISODES = 10  # Before any agent is called clearly behind.

Name = TypeVar("Name")
# From an agent and the number of a round, to that round's returns and their cost in steps.
PlayRound = Callable[[Name, int], tuple[np.ndarray, float]]


def play_off(
    agents: Sequence[Name],
    play: PlayRound[Name],
    budget: float,
    passed: Collection[Name],
    negligible: float = 0,
) -> Name:
    """Returns the agent with the greatest mean return. Among equals it is the one listed first.

    Args:
      agents: The names of the agents.
      play: Plays a round. All agents get the same episodes in it.
      budget: No round begins once so many steps are spent.
      passed: The agents that have passed the test of whether the task is solved. Another agent
        wins only if it is clearly better than all of these.
      negligible: The play-off ends once more episodes are expected to gain less return than this.
    """
    returns = {agent: np.empty(0) for agent in agents}
    field = list(agents)
    steps = 0.0
    number = 0
    while len(field) > 1:
        for agent in field:
            played, cost = play(agent, number)
            returns[agent] = np.append(returns[agent], played)
            steps += cost
        number += 1
        field = sorted(field, key=lambda agent: (-_mean(returns[agent]), agents.index(agent)))
        leader = returns[field[0]]
        field[1:] = [agent for agent in field[1:] if not _is_behind(returns[agent], leader)]
        share_left = 1 - max(len(leader) / MOST_EPISODES, steps / budget)
        # The best agent that has passed stays in until it is clearly behind.
        defender = [agent for agent in field if agent in passed][:1]
        doubt = sum(_expected_loss(returns[agent], leader) for agent in field[1:])
        if share_left <= 0 or doubt < negligible:
            return (defender or field)[0]
        kept = max(2, math.ceil(share_left * len(agents)))
        field = list(dict.fromkeys([*field[:kept], *defender]))
    return field[0]


def _mean(returns: np.ndarray) -> float:
    """Returns the mean, with NaN counted as the worst."""
    mean = float(returns.mean())
    return -math.inf if math.isnan(mean) else mean


def _expected_loss(returns: np.ndarray, leader: np.ndarray) -> float:
    """Returns the mean return that may be lost by choosing the leader now, and not this agent.

    That is the expected value of perfect information, if their difference is normal.
    """
    if len(returns) < _FEWEST_EPISODES:
        return math.inf
    gains = returns - leader
    error = float(gains.std(ddof=1)) / math.sqrt(len(gains))
    if not error > 0:  # Equal returns so far say nothing of the rare episodes that differ.
        return math.inf
    score = float(gains.mean()) / error
    normal = statistics.NormalDist()
    return error * (normal.pdf(score) + score * normal.cdf(score))


def _is_behind(returns: np.ndarray, leader: np.ndarray) -> bool:
    """Whether the agent is clearly worse than the leader, or has long had the very same returns."""
    if len(returns) < _FEWEST_EPISODES:
        return False
    gain, interval = paired_gain(returns, leader)
    return verdict(gain, interval, len(returns)) == "worse" or interval == (0, 0)
