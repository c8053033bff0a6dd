"""How much to explore and to imitate, and the record of what exploring has cost and found."""

import dataclasses
from typing import Any

import numpy as np

from jaxcur.storage.teacher import saved_as

_DECAY = 0.8  # The recent sums are multiplied by this in each of the teacher's intervals.
_EPISODES = 128  # A solution has to beat the returns of this many of the latest episodes.
# Steps of exploration for each step of learning, until there is a solution.
_SEARCHING = 3.0  # If the returns are flat.
_TRYING = 0.1  # If training gets a signal.
_ENOUGH_WINS = 0.9  # Training needs no solutions once it wins this share of its episodes.
# Solutions that depend on chance are lucky, and mislead. Training is better off without them once
# it wins by itself once in this many steps.
_STEPS_FOR_A_WIN = 512
_RARE_WINS = 0.02


class ExplorationSchedule:
    """While it is active, has a run explore and imitate until training wins by itself.

    Attributes:
      is_active: Whether the run explores, as far as that helps. Under `auto`, the race decides.
      is_flat: Whether training gets no signal, so that most steps should go to finding a solution.
      has_chance: Whether a solution has been seen to depend on chance.
    """

    file_names = saved_as("is_active is_flat has_chance latest training exploring")
    first_try = 8192  # Where solutions are cheap, this many steps find the first.

    def __init__(self, *, is_active: bool) -> None:
        self.is_active = is_active
        self.is_flat = is_active
        self.has_chance = False
        self.latest = np.empty((0, 3))  # Each episode's return, length and win.
        self.training = np.zeros(3)  # Recent sums of steps, episodes and wins.
        self.exploring = np.zeros(2)  # Recent sums of steps and solutions.

    def follow(self, *, is_needed: bool, has_signal: bool) -> None:
        """Follows a race's decision on whether to explore, and whether training has a signal."""
        self.is_active = is_needed
        self.is_flat = not has_signal

    def tell(self, returns: np.ndarray, lengths: np.ndarray, wins: np.ndarray) -> None:
        """Records training episodes in the target. Each array is [episodes]."""
        episodes = np.column_stack([returns, lengths, wins])
        self.latest = np.vstack([self.latest, episodes])[-_EPISODES:]
        self.training = _with_rows_added(self.training, lengths, np.ones(len(wins)), wins)

    def explored(self, steps: int, solutions: int, *, depends_on_chance: bool = False) -> None:
        """Records a spell of exploration, and whether a solution was seen to depend on chance."""
        self.has_chance = self.has_chance or depends_on_chance
        if solutions and steps:
            # The sums decay only with a solution, so a few are remembered however long they took.
            self.exploring = self.exploring * _DECAY
        if steps:
            self.exploring = np.add(self.exploring, [steps, solutions])

    def end_interval(self, learned: int, *, knows_success: bool) -> None:
        """Ends one of the teacher's intervals.

        Args:
          learned: The steps of learning so far.
          knows_success: Whether the task reports success.
        """
        self.training *= _DECAY

    @property
    def win_share(self) -> float:
        """The share of recent training episodes that were won."""
        return float(self.training[2] / max(self.training[1], 4))

    @property
    def cost(self) -> float:
        """The steps of exploration that one solution has recently taken."""
        return float(self.exploring[0] / self.exploring[1]) if self.exploring[1] else np.inf

    @property
    def need(self) -> float:
        """The need for solutions: 1 while training never wins, and 0 once it wins enough."""
        steps, _, wins = self.training
        often = wins / max(steps, 1) * _STEPS_FOR_A_WIN if self.has_chance else 0
        return float(np.clip(1 - max(self.win_share / _ENOUGH_WINS, often), 0, 1))

    @property
    def hardly_wins(self) -> bool:
        return self.win_share < _RARE_WINS

    def exploration_share(self, *, has_solutions: bool) -> float:
        """Returns how many steps to explore for each step of learning."""
        if not self.is_active:
            return 0
        if has_solutions:
            return self.need
        if self.is_flat:
            return _SEARCHING * self.need
        return self.need if self.exploring[0] < self.first_try else _TRYING * self.need

    @property
    def mean_return(self) -> float:
        """The mean return of the latest training episodes, or a huge loss if there are none."""
        return float(self.latest[:, 0].mean()) if len(self.latest) else -1e30

    @property
    def bar(self) -> float:
        """The return that is clearly more than the agent gets by itself."""
        returns = self.latest[:, 0]
        return float(returns.max() + 2 * returns.std()) if len(returns) > 1 else np.inf

    @property
    def step_reward(self) -> float:
        """The agent's mean reward for a step, or 0 if that mean is positive."""
        total, steps, _ = self.latest.sum(axis=0)
        return float(min(0, total / max(steps, 1)))


def _with_rows_added(sums: np.ndarray, *columns: np.ndarray) -> np.ndarray:
    """Adds each column's values to its sum, one row at a time.

    That keeps the rounding from depending on where a run was stopped.
    """
    return np.vstack([sums, np.column_stack(columns)]).cumsum(axis=0)[-1]


_FIRST_CHECK = 32_768  # In steps of learning. Later checks come at each doubling.
_FIRST_STALL = 131_072  # Before this many steps, learning never counts as stalled.


class WaitingSchedule(ExplorationSchedule):
    """The schedule in a training folder of format 2, whose runs have one agent and no race.

    With `waits`, exploring begins once the target's episodes give no signal or stop improving.
    """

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
        self.first_mean = np.nan
        self.next_check = _FIRST_CHECK

    def tell(self, returns: np.ndarray, lengths: np.ndarray, wins: np.ndarray) -> None:
        super().tell(returns, lengths, wins)
        self.period = _with_rows_added(self.period, np.ones(len(wins)), returns, returns**2)

    def end_interval(self, learned: int, *, knows_success: bool) -> None:
        super().end_interval(learned, knows_success=knows_success)
        if self._waits and learned >= self.next_check and self.period[0] > 1:
            self._check(learned, knows_success)
            self.next_check = 2 * learned
            self.earlier = self.period
            self.period = np.zeros(3)

    def _check(self, learned: int, knows_success: bool) -> None:
        """Decides whether to explore, by comparing the returns of the last two periods."""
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


_MOST_COSTS = 512


@dataclasses.dataclass
class ExplorationRecord:
    """What a run's exploration has done, for its verdict and its report, in JSON's types."""

    solutions: int = 0
    way_back: str = ""  # How the simulator returns to a state, in words.
    # At some points of the run, the run's steps so far and the recent steps that one solution took.
    costs: list[list[float]] = dataclasses.field(default_factory=list, repr=False)
    # The latest solution's "task", "seed", "actions" and "return".
    latest: dict[str, Any] | None = dataclasses.field(default=None, repr=False)

    def add_cost(self, steps: int, cost: float) -> None:
        """Adds a point to `costs`. A full list first loses every other point."""
        kept = self.costs[::2] if len(self.costs) == _MOST_COSTS else self.costs
        self.costs = [*kept, [steps, cost]]
