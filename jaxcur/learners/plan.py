"""What a run asks of a learner: what to train on, for how long, and what to record."""

import dataclasses
from typing import NamedTuple

import numpy as np

from jaxcur.envs.task import Task
from jaxcur.tasks.family import Family
from jaxcur.teachers.kinds import MakeMethod
from jaxcur.teachers.scores import ScoreFunction


class Evaluation(NamedTuple):
    """Training is evaluated on `episodes` episodes at each multiple of `every`, and at its end."""

    every: int
    episodes: int

    def phases(self, task_episodes: int) -> int:
        return -(-task_episodes // self.every)


@dataclasses.dataclass(frozen=True, kw_only=True)
class FinalTaskEvaluation:
    """Evaluation of the final tasks in every stage, over a budget for the whole curriculum."""

    tasks: tuple[Task, ...]
    total_steps: int
    every: int
    episodes: int
    growth: float = 0  # Later intervals are this share of the steps so far, in units of `every`.

    @property
    def eval_steps(self) -> np.ndarray:
        if not self.growth:
            return _multiples(self.every, self.total_steps)
        steps = [0]
        while steps[-1] < self.total_steps:
            steps.append(steps[-1] + self.every * max(1, int(self.growth * steps[-1] / self.every)))
        return np.minimum(steps, self.total_steps)


@dataclasses.dataclass(frozen=True, kw_only=True)
class Teaching:
    """A teacher sets the probabilities of a plan's tasks from the training episodes."""

    family: Family
    places: tuple[tuple[int, ...], ...]  # Of the plan's tasks. The last is the final one.
    method: str | MakeMethod
    every: int  # The steps between its updates.
    success: str | ScoreFunction | None  # As under `[metrics]`.
    threshold: float  # Of the final task, or NaN.
    value_errors: bool = False  # Whether the method needs them.
    levels: int = 0  # If it chooses single levels too, how many each task has.


@dataclasses.dataclass(frozen=True, kw_only=True)
class Plan:
    tasks: tuple[Task, ...]  # Each episode is drawn from one of them.
    length: int
    in_steps: bool = False  # The unit of `length` and `evaluation.every`. Otherwise episodes.
    evaluation: Evaluation | None = None
    until: float | None = None  # Stop once the mean evaluation over the tasks reaches this.
    final_evaluation: FinalTaskEvaluation | None = None
    teacher: bool = False  # Whether progress in evaluations decides which task is drawn.
    teaching: Teaching | None = None
    keep_agents: bool = True  # If not, a learner may save the work of handing them back.
    record_episodes: bool = False  # If not, a learner may save the work of reporting them.
    # Whether there is so little to train that compile time counts for more than a fast loop.
    compile_quickly: bool = dataclasses.field(default=False, compare=False)

    @property
    def in_phases(self) -> bool:
        """Whether the training loop stops the learner for each evaluation, the first at step 0.

        Otherwise the plan is a fixed number of episodes in one task. The learner trains them in
        one call, evaluates as it goes, and returns the curve itself.
        """
        limited = self.in_steps or self.until is not None or self.final_evaluation is not None
        return limited or len(self.tasks) > 1

    @property
    def eval_steps(self) -> np.ndarray:
        """Where a plan in phases is evaluated, in its own unit."""
        assert self.evaluation
        return _multiples(self.evaluation.every, self.length)


def _multiples(every: int, end: int) -> np.ndarray:
    """Returns 0, each multiple of `every` below `end`, and `end`."""
    return np.append(np.arange(0, end, every), end)
