"""What a run asks of a learner. That is either a `WholeStage` or, for a session, a `Plan`."""

import dataclasses
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from jaxcur.envs.task import Task
from jaxcur.learners.task_inputs import TaskInputs
from jaxcur.tasks.buffer import TaskValue


class Evaluation(NamedTuple):
    """Training is evaluated on `episodes` episodes at each multiple of `every`, and at its end."""

    every: int
    episodes: int

    def phases(self, task_episodes: int) -> int:
        return -(-task_episodes // self.every)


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
