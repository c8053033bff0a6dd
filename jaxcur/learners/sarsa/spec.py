"""The constants that are compiled into Sarsa(λ)'s loop."""

import dataclasses
import math

from jaxcur.learners.plan import Evaluation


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
    layers: int = 0  # Their number is compiled in only for weights under `vmap`.
    resumable: bool = False  # Whether an episode may be interrupted at any step.
    logged_episodes: int = 0  # How many a resumable agent can record in one call.

    @property
    def fold_period(self) -> int:
        """The steps between folds. Lazy traces divide by decay^t, which costs float32 precision."""
        return self._steps_above(1 / 256)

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
    def trace_horizon(self) -> int:
        """The age past which a step's trace is below float32's resolution."""
        return self._steps_above(2.0**-24)

    def _steps_above(self, level: float) -> int:
        if self.decay in (0, 1):
            return self.max_steps if self.decay else 1
        return min(self.max_steps, 1 + math.floor(math.log(level) / math.log(self.decay)))
