"""The constants that are compiled into Sarsa(λ)'s loop."""

import dataclasses
import math

from jaxcur.learners.curves import Evaluation

_LEAST_SCALE = 1 / 256  # Of decay^t, between folds.
# Under `vmap`, all agents take a burst of steps and then fold. An episode that has ended waits for
# the end of its burst. In state space, a longer burst rewrites the values less often, but each of
# its steps has to look at all the earlier ones, for each action.
_LONGEST_BURST, _BURST_IN_STATE_SPACE, _BURST_TIMES_ACTIONS = 50, 10, 80


@dataclasses.dataclass(frozen=True, kw_only=True)
class LoopSpec:
    action_count: int
    gamma: float
    decay: float  # γλ
    max_steps: int
    evaluation: Evaluation | None
    keep_agents: bool
    vmapped: bool  # Whether agents run side by side under `vmap`.
    in_state_space: bool = False
    resumable: bool = False  # Whether an episode may be interrupted at any step.
    logged_episodes: int = 0  # How many a resumable agent can record in one call.

    @property
    def fold_period(self) -> int:
        """The steps between folds. Lazy traces divide by decay^t, which costs float32 precision."""
        most = self.max_steps
        if self.vmapped and self.in_state_space:
            most = min(most, _BURST_IN_STATE_SPACE, -(-_BURST_TIMES_ACTIONS // self.action_count))
        elif self.vmapped and not self.resumable:
            most = min(most, _LONGEST_BURST)
        return self._steps_above(_LEAST_SCALE, most)

    @property
    def folds_midway(self) -> bool:
        return self.resumable or self.fold_period < self.max_steps

    @property
    def most_steps(self) -> int:
        """Under `vmap` every period between folds runs in full, even past the time limit."""
        if self.vmapped and self.resumable:
            return self.max_steps + 1  # There an agent that has stopped stays at its step.
        periods = -(-self.max_steps // self.fold_period)
        return periods * self.fold_period if self.vmapped else self.max_steps

    @property
    def ring(self) -> int:
        """How many of an episode's latest steps a fold over the weights has to revisit."""
        return min(self.most_steps, self.trace_horizon + self.fold_period)

    @property
    def trace_horizon(self) -> int:
        """The age past which a step's trace is below float32's resolution."""
        return self._steps_above(2.0**-24, self.max_steps)

    def _steps_above(self, level: float, most: int) -> int:
        """Returns for how many steps decay^t stays above `level`, or `most` if that is fewer."""
        if self.decay in (0, 1):
            return most if self.decay else 1
        return min(most, 1 + math.floor(math.log(level) / math.log(self.decay)))
