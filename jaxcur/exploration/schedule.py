"""How much to explore and to imitate, from how training goes and what exploring has brought."""

import numpy as np

from jaxcur.storage.teacher import saved_as

_DECAY = 0.8  # Of the recent sums, in each of the teacher's intervals.
_EPISODES = 128  # The latest, whose returns a solution has to beat.
_FIRST_CHECK, _FIRST_STALL = 32_768, 131_072  # Steps of learning. Checks come at each doubling.
# Steps of exploration for each of learning, before any solution: if returns are flat, and if not.
_SEARCHING, _TRYING = 3.0, 0.1
# Training needs no solutions once it wins this share of its episodes. With chance they are lucky
# ones, which mislead, so one win of its own in so many steps is enough.
_ENOUGH_WINS, _STEPS_FOR_A_WIN = 0.9, 512
_RARE_WINS = 0.02


class ExplorationSchedule:
    """If it `waits`, it begins only once training has no signal. It ends as training wins.

    Attributes:
      is_active: Whether it explores, as far as that pays.
      is_flat: Whether nearly all episodes were lost with the same return, at the last check.
      has_chance: Whether a solution has been seen to depend on chance.
    """

    file_names = saved_as(
        "is_active is_flat has_chance latest training exploring period earlier first_mean "
        "next_check"
    )

    def __init__(self, *, waits: bool) -> None:
        self._waits, self.is_active, self.is_flat = waits, not waits, not waits
        self.has_chance = False
        self.latest = np.empty((0, 3))  # Each episode's return, length and win.
        self.training = np.zeros(3)  # Recent sums of steps, episodes and wins.
        self.exploring = np.zeros(2)  # Recent sums of steps and solutions.
        # The count, sum and sum of squares of the returns since the last check, and before it.
        self.period, self.earlier = np.zeros((2, 3))
        self.first_mean, self.next_check = np.nan, _FIRST_CHECK

    def tell(self, returns: np.ndarray, lengths: np.ndarray, wins: np.ndarray) -> None:
        self.latest = np.vstack([self.latest, np.column_stack([returns, lengths, wins])])[
            -_EPISODES:
        ]
        ones = np.ones(len(wins))
        self.training = _added(self.training, lengths, ones, wins)
        self.period = _added(self.period, ones, returns, returns**2)

    def explored(self, steps: int, solutions: int) -> None:
        if steps:  # A few solutions stay in mind however long they took.
            self.exploring = self.exploring * _DECAY ** min(1, solutions) + [steps, solutions]

    def end_interval(self, learned: int, *, knows_success: bool) -> None:
        self.training *= _DECAY
        if self._waits and learned >= self.next_check and self.period[0] > 1:
            self._check(learned, knows_success)
            self.next_check, self.earlier, self.period = 2 * learned, self.period, np.zeros(3)

    def _check(self, learned: int, knows_success: bool) -> None:
        returns, lengths, wins = self.latest.T
        lost = returns[wins == 0]
        self.is_flat = bool(wins.mean() < _RARE_WINS and np.ptp(lost) <= 1e-6 * abs(lost).max())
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
            learned >= _FIRST_STALL and has_stalled and is_sparse and wins.mean() < _ENOUGH_WINS
        )
        has_no_signal = self.is_flat and not self.training[2]  # A few wins are often enough.
        self.is_active = bool(has_no_signal or is_stuck or self.exploring[1])

    @property
    def win_share(self) -> float:
        return float(self.training[2] / max(self.training[1], 4))

    @property
    def cost(self) -> float:
        """The recent steps for one solution."""
        return float(self.exploring[0] / self.exploring[1]) if self.exploring[1] else np.inf

    @property
    def need(self) -> float:
        """From 1 while training never wins, to 0 once its own wins teach it as much."""
        steps, _, wins = self.training
        often = self.has_chance * wins / max(steps, 1) * _STEPS_FOR_A_WIN
        return float(np.clip(1 - max(self.win_share / _ENOUGH_WINS, often), 0, 1))

    @property
    def hardly_wins(self) -> bool:
        return self.win_share < _RARE_WINS

    def exploration_share(self, *, has_solutions: bool) -> float:
        """Returns the steps to explore, for each one of learning."""
        if not self.is_active:
            return 0
        share = 1 if has_solutions else _SEARCHING if self.is_flat else _TRYING
        return share * self.need

    @property
    def mean_return(self) -> float:
        return float(self.latest[:, 0].mean()) if len(self.latest) else -1e30

    @property
    def bar(self) -> float:
        """The return that is clearly more than the agent gets by itself."""
        returns = self.latest[:, 0]
        return float(returns.max() + 2 * returns.std()) if len(returns) > 1 else np.inf

    @property
    def step_reward(self) -> float:
        """The agent's mean, or 0 if that is greater."""
        total, steps, _ = self.latest.sum(axis=0)
        return float(min(0, total / max(steps, 1)))


def _added(sums: np.ndarray, *columns: np.ndarray) -> np.ndarray:
    """Adds one row at a time, so that the rounding does not depend on where a run was stopped."""
    return np.vstack([sums, np.column_stack(columns)]).cumsum(axis=0)[-1]
