"""The user's settings for Sarsa(λ), and the constants that its compiled loops derive from them."""

import dataclasses
import math
from typing import Annotated, Literal

import numpy as np
from pydantic import Field

from jaxcur import limits
from jaxcur.learners.curves import Evaluation
from jaxcur.validation import Count, Fraction, Number, Schema

_LEAST_SCALE = 1 / 256  # The traces are folded before (γλ)^t falls below this.
_FLOAT32_RESOLUTION = 2.0**-24

# Under `vmap`, all agents take a burst of steps and then fold. An episode that has ended waits for
# the end of its burst. In state space, a longer burst rewrites the values less often, but each of
# its steps has to look at all the earlier steps, for each action.
_BURST_ON_WEIGHTS = 50
_BURST_IN_STATE_SPACE = 10
_BURST_TIMES_ACTIONS = 80


class SarsaSettings(Schema):
    """The keys of an experiment file's `[agent]` table for Sarsa(λ).

    Attributes:
      alpha: α, the step size before it is divided among the active tiles.
      gamma: γ, the discount.
      lambda_: λ, the decay of the traces.
      epsilon: ε, the chance of a random action, until it falls in a task's last quarter.
      tilings: The tilings in each layer. By default, the domain chooses.
      max_tiles: A tiling with more tiles than this is hashed.
    """

    kind: Literal["sarsa"] = "sarsa"
    alpha: Annotated[Number, Field(gt=0, le=10)] = 0.1
    gamma: Fraction = 0.999
    lambda_: Annotated[Fraction, Field(alias="lambda")] = 0.9
    epsilon: Fraction = 0.1
    tilings: Annotated[Count, Field(le=limits.TILINGS)] | None = None
    max_tiles: Annotated[Count, Field(le=2**22)] = 2**15


def epsilon_schedule(epsilon: float, episodes: int) -> np.ndarray:
    """Returns ε for each episode. It falls linearly to 0 over the last quarter of the episodes."""
    return epsilon * np.minimum(1, (episodes - 1 - np.arange(episodes)) / (episodes / 4))


def before_epsilon_falls(episodes: int) -> int:
    """Returns the length of the shortest task whose first `episodes` episodes have the full ε."""
    return -(-4 * episodes // 3)


@dataclasses.dataclass(frozen=True, kw_only=True)
class LoopSpec:
    """The constants that are compiled into a training loop. Each value has its own compilation.

    Attributes:
      action_count: A.
      gamma: γ.
      decay: γλ, by which a trace shrinks at each step.
      max_steps: The longest time limit of an episode in any of the loop's tasks.
      evaluation: When the loop evaluates the greedy policy, or None if it never does.
      keep_agents: Whether the loop returns what the agents have learned.
      vmapped: Whether agents run side by side under `vmap`.
      in_state_space: Whether agents learn on the values of states, and not on the weights.
      resumable: Whether an episode may be interrupted at any step.
      logged_episodes: How many episodes a resumable agent can record in one call.
    """

    action_count: int
    gamma: float
    decay: float
    max_steps: int
    evaluation: Evaluation | None
    keep_agents: bool
    vmapped: bool
    in_state_space: bool = False
    resumable: bool = False
    logged_episodes: int = 0

    @property
    def fold_period(self) -> int:
        """The steps between folds. Lazy traces divide by (γλ)^t, which costs float32 precision."""
        most = self.max_steps
        if self.vmapped and self.in_state_space:
            most = min(most, _BURST_IN_STATE_SPACE, -(-_BURST_TIMES_ACTIONS // self.action_count))
        elif self.vmapped and not self.resumable:
            most = min(most, _BURST_ON_WEIGHTS)
        return self._steps_above(_LEAST_SCALE, most)

    @property
    def folds_midway(self) -> bool:
        """Whether an episode can go on after a fold, so that a fold has to keep the traces."""
        return self.resumable or self.fold_period < self.max_steps

    @property
    def trace_horizon(self) -> int:
        """The age in steps past which a step's trace is below float32's resolution."""
        return self._steps_above(_FLOAT32_RESOLUTION, self.max_steps)

    @property
    def ring_size(self) -> int:
        """How many of an episode's latest steps a fold over the weights has to revisit."""
        return min(self._most_steps, self.trace_horizon + self.fold_period)

    @property
    def _most_steps(self) -> int:
        """The most steps that the loop spends on an episode, with those in which an agent waits."""
        if not self.vmapped:
            return self.max_steps
        if self.resumable:
            return self.max_steps + 1  # An agent that has stopped repeats a single step.
        # Every burst runs in full, even past the time limit.
        return -(-self.max_steps // self.fold_period) * self.fold_period

    def _steps_above(self, level: float, most: int) -> int:
        """Returns for how many steps (γλ)^t stays above `level`, or `most` if that is fewer."""
        if self.decay == 0:
            return 1
        if self.decay == 1:
            return most
        return min(most, 1 + math.floor(math.log(level) / math.log(self.decay)))
