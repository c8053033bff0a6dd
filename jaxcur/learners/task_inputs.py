"""The numbers by which an agent can tell the tasks of a family apart while it trains."""

from typing import Any, NamedTuple

import numpy as np

from jaxcur.tasks.buffer import TaskValue
from jaxcur.tasks.listing import Listing

# Of an axis's input. Its weights begin at 0, so a wide span lets them matter sooner.
_SPAN = 8.0


class TaskInputs(NamedTuple):
    """Gives one input for each axis of the family.

    An axis of easier values gives 0 at the final task's value. So a network that adds these inputs
    to its first layer acts in the final task as it would without them, and its saved policy needs
    only the environment's own observation.

    An axis that varies within the target gives 0 at its middle. Nobody knows that value when the
    policy is used, so only a critic may see it.
    """

    listed_places: Any  # [listed tasks, axes]
    origin: Any  # [axes] the place at which every input is 0
    scale: Any  # [axes] 0 for an axis whose values have no order, such as a choice of terrains
    is_for_policy: Any  # [axes] 1 or 0

    @classmethod
    def of(cls, listing: Listing) -> "TaskInputs | None":
        """Returns None if no axis has anything to show."""
        family = listing.family
        is_shown = (family.is_ordered | family.is_range) & (family.top > 0)
        if not is_shown.any():
            return None
        fields = (
            listing.places,
            np.where(family.is_ordered, family.top, family.top / 2),
            is_shown * _SPAN / np.maximum(family.top, 1),
            family.is_ordered,
        )
        return cls._make(np.asarray(field, np.float32) for field in fields)

    def for_critic(self, tasks: TaskValue) -> Any:
        """Takes a batch of tasks, and returns [batch, axes]."""
        places = self.listed_places[tasks.index] if tasks.place is None else tasks.place
        return (places - self.origin[None]) * self.scale[None]

    def for_policy(self, tasks: TaskValue) -> Any:
        """Like `for_critic`, with 0 on each axis that varies within the target."""
        return self.for_critic(tasks) * self.is_for_policy[None]
