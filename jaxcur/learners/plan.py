"""What a run asks of a learner: what to train on, for how long, and what to report."""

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
class Plan:
    tasks: tuple[Task, ...]  # The listed ones, into which a task's `index` points.
    length: int
    in_steps: bool = False  # The unit of `length` and `evaluation.every`. Otherwise episodes.
    evaluation: Evaluation | None = None
    reports_episodes: bool = False  # To a teacher, which chooses their tasks.
    value_errors: bool = False  # Whether that teacher needs them.
    # Where the target has many tasks, evaluation is on those. This is from a seed and a count.
    draw_target: Callable[[np.ndarray, int], TaskValue] | None = None
    # What the agent may be shown of each training episode's task.
    task_inputs: TaskInputs | None = dataclasses.field(default=None, compare=False)
    keep_agents: bool = True  # If not, a learner may save the work of handing them back.
    # Whether there is so little to train that compile time counts for more than a fast loop.
    compile_quickly: bool = dataclasses.field(default=False, compare=False)

    @property
    def in_phases(self) -> bool:
        """Whether the caller stops the learner for each evaluation, the first at step 0.

        Otherwise the plan is a fixed number of episodes in one task. The learner trains them in
        one call, evaluates as it goes, and returns the curve itself.
        """
        return self.in_steps or len(self.tasks) > 1
