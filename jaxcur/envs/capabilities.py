"""What a built-in domain may do beyond `Domain`. It inherits from each class here that applies."""

import abc
from collections.abc import Sequence
from typing import Any, Self

import numpy as np


class Drawn(abc.ABC):
    """A compiled domain that draws its states. A user's domain does that by `picture_of`."""

    @abc.abstractmethod
    def draw(self, state: Any) -> np.ndarray:
        """Returns a [height, width, 3] RGB image of one state. It is called outside `jit`.

        Args:
          state: One state, from `reset` or `step`.
        """

    @property
    def steps_a_second(self) -> float | None:
        """The steps in a second of simulated time, at which a video runs. None if unknown."""
        return None


class Sampled(abc.ABC):
    """A domain whose declared bounds come from a library and may be wrong, so play checks them."""

    guesses_bounds = False  # Whether the samples also replace infinite bounds.

    @abc.abstractmethod
    def sample_observations(self, steps: int) -> np.ndarray:
        """Returns [samples, variables] from random episodes of at most `steps` steps.

        Args:
          steps: The time limit of those episodes.
        """


class PythonEnvironment(abc.ABC):
    """A domain with an original in Python, which has the calls of a Gymnasium environment."""

    @abc.abstractmethod
    def make_env(self, *, evaluation: bool = False) -> Any:
        """Returns a new instance of the original environment, for the caller to close.

        Args:
          evaluation: Whether the instance pays the reward that is scored, and not training's.
        """

    @abc.abstractmethod
    def make_drawn_env(self, *, small: bool = False) -> Any:
        """Returns an instance whose `render` gives an RGB image, or None if it cannot draw.

        Args:
          small: Whether the image may have fewer pixels, if that makes drawing faster.
        """

    def success_of(self, reward: float, reported: float) -> float:
        """Returns 1 for a win, 0 for none, or NaN if the environment has no rule of success.

        Args:
          reward: The reward of the episode's last step.
          reported: The success that the original's `info` has reported, or NaN.
        """
        return reported

    def fewest_steps(self) -> float | None:
        """Returns the fewest steps in which any episode reaches the goal, or None if unknown."""
        return None

    @property
    def fault(self) -> str:
        """Why the original cannot take every action, as the built-in learners need, or ""."""
        return ""

    @property
    def keeps_state(self) -> bool:
        """Whether an instance's episode depends on its earlier episodes."""
        return False

    @property
    def ignores_seed(self) -> bool:
        """Whether two instances differ on the same seed."""
        return False

    @property
    def scores_other_reward(self) -> bool:
        """Whether evaluation pays another reward than training does."""
        return False


class Levelled(abc.ABC):
    """A domain whose episodes start in levels drawn beforehand, with others for evaluation."""

    @abc.abstractmethod
    def level_seeds(self, *, evaluation: bool) -> Sequence[int]:
        """Returns the seeds with which the original's `reset` makes the levels.

        Args:
          evaluation: Whether to return the seeds of evaluation, and not those of training.
        """

    @abc.abstractmethod
    def level_bytes(self) -> int:
        """Returns the memory that all levels will take, without drawing them."""

    @abc.abstractmethod
    def draw_levels(self) -> None:
        """Draws the levels now, so that each worker need not do so."""

    @classmethod
    @abc.abstractmethod
    def draw_ahead(cls, domains: Sequence[Self]) -> None:
        """Fills the cache with the training levels of many domains, perhaps on all cores.

        Args:
          domains: The domains whose levels will be needed.
        """

    @abc.abstractmethod
    def best_return(self) -> float:
        """Returns a bound that no policy's mean return in the evaluation levels exceeds."""

    @abc.abstractmethod
    def threshold_for(self, best_return: float) -> float:
        """Returns the return that counts as solved, if `best_return` is below the usual one.

        Args:
          best_return: The bound that the method of that name returns.
        """

    @abc.abstractmethod
    def level_picture(self) -> np.ndarray:
        """Returns a [height, width, 3] RGB image of the first level."""


def level_seeds(domain: Any, *, evaluation: bool) -> Sequence[int]:
    """Returns the seeds of any domain's levels. A domain that is not `Levelled` has none."""
    return domain.level_seeds(evaluation=evaluation) if isinstance(domain, Levelled) else ()


def success_of(domain: Any, reward: float, reported: float) -> float:
    """Returns the success of play in Python, which paid `reward` and `reported` a success."""
    if isinstance(domain, PythonEnvironment):
        return domain.success_of(reward, reported)
    return reported
