"""When to explore in a training folder of format 2, whose runs have one agent and no race."""

import numpy as np

from jaxcur.exploration.schedule import (
    ENOUGH_WINS,
    RARE_WINS,
    ExplorationSchedule,
    with_rows_added,
)
from jaxcur.storage.teacher import saved_as

_FIRST_CHECK, _FIRST_STALL = 32_768, 131_072  # Steps of learning. Checks come at each doubling.


class WaitingSchedule(ExplorationSchedule):
    """If it `waits`, it begins once the target's episodes give no signal or stop improving."""

    file_names = saved_as(
        "is_active is_flat has_chance latest training exploring period earlier first_mean "
        "next_check"
    )
    first_try = 0

    def __init__(self, *, waits: bool) -> None:
        super().__init__(is_active=not waits)
        self._waits = waits
        # The count, sum and sum of squares of the returns since the last check, and before it.
        self.period, self.earlier = np.zeros((2, 3))
        self.first_mean, self.next_check = np.nan, _FIRST_CHECK

    def tell(self, returns: np.ndarray, lengths: np.ndarray, wins: np.ndarray) -> None:
        super().tell(returns, lengths, wins)
        self.period = with_rows_added(self.period, np.ones(len(wins)), returns, returns**2)

    def end_interval(self, learned: int, *, knows_success: bool) -> None:
        super().end_interval(learned, knows_success=knows_success)
        if self._waits and learned >= self.next_check and self.period[0] > 1:
            self._check(learned, knows_success)
            self.next_check, self.earlier, self.period = 2 * learned, self.period, np.zeros(3)

    def _check(self, learned: int, knows_success: bool) -> None:
        returns, lengths, wins = self.latest.T
        lost = returns[wins == 0]
        self.is_flat = bool(wins.mean() < RARE_WINS and np.ptp(lost) <= 1e-6 * abs(lost).max())
        count, total, squares = np.column_stack([self.earlier, self.period])
        with np.errstate(invalid="ignore"):
            means = total / count
            error = np.sqrt(np.sum((squares / count - means**2).clip(0) / count))
        self.first_mean = np.nan_to_num(self.first_mean, nan=means[1])
        gain = means[1] - means[0]
        has_stalled = gain <= max(2 * error, 0.2 * (means[1] - self.first_mean))
        # Where episodes end at different times, as with a robot that falls, that is a signal too.
        is_sparse = self.is_flat or knows_success or not np.ptp(lengths)
        is_stuck = (
            learned >= _FIRST_STALL and has_stalled and is_sparse and wins.mean() < ENOUGH_WINS
        )
        has_no_signal = self.is_flat and not self.training[2]  # A few wins are often enough.
        self.is_active = bool(has_no_signal or is_stuck or self.exploring[1])
