"""How much to explore and to imitate, from how training goes and what exploring has brought."""

import numpy as np

from jaxcur.storage.teacher import saved_as

_DECAY = 0.8  # Of the recent sums, in each of the teacher's intervals.
_EPISODES = 128  # The latest, whose returns a solution has to beat.
# Steps of exploration for each of learning, before any solution: if returns are flat, and if not.
_SEARCHING, _TRYING = 3.0, 0.1
# Training needs no solutions once it wins this share of its episodes. With chance they are lucky
# ones, which mislead, so one win of its own in so many steps is enough.
ENOUGH_WINS, _STEPS_FOR_A_WIN = 0.9, 512
RARE_WINS = 0.02


class ExplorationSchedule:
    """While it is active, it explores and imitates until training wins by itself.

    Attributes:
      is_active: Whether it explores, as far as that pays. Under `auto`, the race decides that.
      is_flat: Whether training gets no signal, so that most steps should go to finding a solution.
      has_chance: Whether a solution has been seen to depend on chance.
    """

    file_names = saved_as("is_active is_flat has_chance latest training exploring")
    first_try = 8192  # Where solutions are cheap, so many steps find one.

    def __init__(self, *, is_active: bool) -> None:
        self.is_active, self.is_flat, self.has_chance = is_active, is_active, False
        self.latest = np.empty((0, 3))  # Each episode's return, length and win.
        self.training = np.zeros(3)  # Recent sums of steps, episodes and wins.
        self.exploring = np.zeros(2)  # Recent sums of steps and solutions.

    def follow(self, *, is_needed: bool, has_signal: bool) -> None:
        """Takes the decision of a race."""
        self.is_active, self.is_flat = is_needed, not has_signal

    def tell(self, returns: np.ndarray, lengths: np.ndarray, wins: np.ndarray) -> None:
        """Takes training episodes in the target."""
        episodes = np.column_stack([returns, lengths, wins])
        self.latest = np.vstack([self.latest, episodes])[-_EPISODES:]
        self.training = with_rows_added(self.training, lengths, np.ones(len(wins)), wins)

    def explored(self, steps: int, solutions: int) -> None:
        if steps:  # A few solutions stay in mind however long they took.
            self.exploring = self.exploring * _DECAY ** min(1, solutions) + [steps, solutions]

    def end_interval(self, learned: int, *, knows_success: bool) -> None:
        """Takes the steps of learning so far, and whether the task reports success."""
        self.training *= _DECAY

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
        return float(np.clip(1 - max(self.win_share / ENOUGH_WINS, often), 0, 1))

    @property
    def hardly_wins(self) -> bool:
        return self.win_share < RARE_WINS

    def exploration_share(self, *, has_solutions: bool) -> float:
        """Returns the steps to explore, for each one of learning."""
        if not self.is_active:
            return 0
        if has_solutions:
            return self.need
        if self.is_flat:
            return _SEARCHING * self.need
        return self.need if self.exploring[0] < self.first_try else _TRYING * self.need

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


def with_rows_added(sums: np.ndarray, *columns: np.ndarray) -> np.ndarray:
    """Adds one row at a time, so that the rounding does not depend on where a run was stopped."""
    return np.vstack([sums, np.column_stack(columns)]).cumsum(axis=0)[-1]
