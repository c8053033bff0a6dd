"""What a learner needs to know about a domain before the first step."""

import dataclasses
from collections.abc import Mapping
from typing import Any, Literal

import numpy as np

from jaxcur.envs.action_bounds import Bounds
from jaxcur.envs.protocol import Domain

_DEFAULT_MAX_STEPS = 50


@dataclasses.dataclass(frozen=True, kw_only=True, eq=False)
class Spec:
    """A domain's spaces, episodes and cost. The defaults hold for a domain that declares nothing.

    Attributes:
      action_bounds: The least and the greatest action, if actions are continuous.
      action_choices: The size of each choice, if an action is one choice for each of `actions`.
      has_masks: Whether the domain says which actions are allowed in a state.
      observes: What the variables are. "values" have the same names and meaning in all tasks.
        Those of a "map" depend on the map, and may be absent. "cells" are the squares of a view,
        each packed into one number as in `minigrid/encoding.py`.
      interface: How the original environment's observations and actions become the domain's.
        See `observations.py`.
      time_limit: The default `max_steps` of the domain's tasks.
      return_range: The worst and the best return, each None if it is unknown.
      solved_at: The return at which a task counts as solved.
      python_callback: Whether compiled code has to call Python for each step.
      costly_steps: Whether a step costs more than learning from it does.
    """

    action_bounds: Bounds | None = None
    action_choices: tuple[int, ...] = ()
    has_masks: bool = False
    observes: Literal["values", "map", "cells"] = "values"
    interface: Mapping[str, Any] = dataclasses.field(default_factory=dict)
    time_limit: int = _DEFAULT_MAX_STEPS
    return_range: tuple[float | None, float | None] = None, None
    solved_at: float | None = None
    python_callback: bool = False
    costly_steps: bool = False

    @classmethod
    def from_members(cls, domain: Any) -> "Spec":
        """Reads the optional members that `Domain` lists.

        `domain` may be any object, since a user's own learner may need no `Domain`.
        """
        is_domain = isinstance(domain, Domain)
        bounds = getattr(domain, "action_bounds", None)
        if is_domain and bounds is not None:
            count = len(domain.actions)
            bounds = tuple(np.broadcast_to(bound, count).astype(np.float32) for bound in bounds)
        limit = getattr(domain, "time_limit", None)
        return cls(
            action_bounds=bounds,
            action_choices=tuple(map(int, _member(domain, "action_choices", ()))),
            has_masks=is_domain and hasattr(domain, "action_mask"),
            interface=_member(domain, "interface", {}),
            time_limit=int(limit) if isinstance(limit, int | np.integer) else _DEFAULT_MAX_STEPS,
            return_range=_member(domain, "return_range", (None, None)),
            solved_at=getattr(domain, "solved_at", None),
        )

    @property
    def is_map(self) -> bool:
        """Whether the variables depend on a map, and so differ between tasks."""
        return self.observes == "map"

    @property
    def is_grid(self) -> bool:
        """Whether the variables describe a map or a view of cells, whose scales are known."""
        return self.observes != "values"


def _member(domain: Any, name: str, default: Any) -> Any:
    value = getattr(domain, name, None)
    return default if value is None else value
