"""The sequential test that decides whether an agent's mean return reaches the threshold.

It is Wald's test between a mean that is a tenth of a standard deviation below the threshold, and
one that is as far above it. With wins and losses, a gap of 0.05 is at least that much. The tests of
a run share one error rate, so more evaluations are no more chances to be lucky.
"""

import math

import numpy as np

from jaxcur.tasks.target import reaches

ERROR_RATE, MOST_EPISODES = 0.05, 1000
_EFFECT = 0.1  # In standard deviations of an episode's return.
_GIVE_UP = -1.6  # A log likelihood ratio. An agent that is dropped too soon is tested again later.
_RARE_LOSS = 0.05  # The share of lost episodes that must not go unseen.


def decision(returns: np.ndarray, threshold: float, earlier_tests: int) -> bool | None:
    """Takes the returns of this test so far, and gives None while it needs more."""
    error = ERROR_RATE / ((earlier_tests + 1) * (earlier_tests + 2))  # These sum to the rate.
    # Until a loss has been seen, the spread says nothing of it.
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
