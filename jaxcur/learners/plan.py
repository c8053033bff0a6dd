"""What a run asks of a learner. That is either a `WholeStage` or, for a session, a `Plan`."""

import dataclasses
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from jaxcur.envs.task import Task
from jaxcur.learners.curves import Evaluation
from jaxcur.tasks.buffer import Listing, TaskValue

# The range of an axis's input. Its weights begin at 0, so a wide range lets them matter sooner.
_SPAN = 8.0


class TaskInputs(NamedTuple):
    """The inputs, one for each axis of a family, by which an agent can tell its tasks apart.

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
        """Returns the inputs for a family's tasks, or None if no axis has anything to show."""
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
        """Returns the [batch, axes] inputs for a batch of tasks."""
        places = self.listed_places[tasks.index] if tasks.place is None else tasks.place
        return (places - self.origin[None]) * self.scale[None]

    def for_policy(self, tasks: TaskValue) -> Any:
        """Like `for_critic`, with 0 on each axis that varies within the target."""
        return self.for_critic(tasks) * self.is_for_policy[None]


@dataclasses.dataclass(frozen=True, kw_only=True)
class WholeStage:
    """A fixed number of episodes in one task, as in the paper.

    The learner trains them all in one call, evaluates as it goes, and returns the curve itself.

    Attributes:
      task: The task. Its own length is ignored.
      episodes: How many episodes each agent trains for.
      evaluation: When to evaluate, or None for no evaluations.
      keep_agents: If false, the learner may save the work of handing the agents back.
      compile_quickly: Whether there is so little to train that compile time counts for more than
        a fast loop. It changes no result.
    """

    task: Task
    episodes: int
    evaluation: Evaluation | None = None
    keep_agents: bool = True
    compile_quickly: bool = False


@dataclasses.dataclass(frozen=True, kw_only=True)
class Plan:
    """What a session trains on. The caller decides when to stop the session and to evaluate it.

    Attributes:
      tasks: The listed tasks, into which a `TaskValue`'s index points.
      length: How long the stage is planned to last.
      in_steps: Whether `length` counts steps. Otherwise it counts episodes.
      keep_agents: If false, the learner may save the work of handing the agents back.
      reports_episodes: Whether `Session.advance` returns the episodes that ended, for a teacher.
      value_errors: Whether those episodes need their value errors.
      draw_target: `draw_target(seed, n)` samples n evaluation tasks. It is None if the target is
        one task.
      task_inputs: What the agent may be shown of each training episode's task.
    """

    tasks: tuple[Task, ...]
    length: int
    in_steps: bool = False
    keep_agents: bool = True
    reports_episodes: bool = False
    value_errors: bool = False
    draw_target: Callable[[np.ndarray, int], TaskValue] | None = None
    task_inputs: TaskInputs | None = dataclasses.field(default=None, compare=False)
