"""What a run's exploration has done, for its verdict and its report."""

import dataclasses
from typing import Any

_MOST_COSTS = 512


@dataclasses.dataclass
class ExplorationRecord:
    """It holds only JSON's types."""

    solutions: int = 0
    way_back: str = ""
    # Now and then, the run's steps so far and the recent steps that one solution took.
    costs: list[list[float]] = dataclasses.field(default_factory=list, repr=False)
    # The latest solution's "task", "seed", "actions" and "return".
    latest: dict[str, Any] | None = dataclasses.field(default=None, repr=False)

    def add_cost(self, steps: int, cost: float) -> None:
        self.costs = [*self.costs[:: 1 + (len(self.costs) == _MOST_COSTS)], [steps, cost]]
