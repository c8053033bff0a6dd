"""What the training loop has measured of agents, in a plan in phases."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from jaxcur.learners.curves import Curve
from jaxcur.search.planning import FinalTaskEvaluation, StagePlan


class StageHistory(NamedTuple):
    """The evaluations that the loop of a stage has made, with the agents along each first axis.

    Stores hold it pickled, so keep the order of the fields.
    """

    evaluations: np.ndarray  # [agents, eval_steps] mean returns in the stage's own tasks
    steps_at: np.ndarray  # [agents, eval_steps] the steps taken by each of those
    phases: np.ndarray  # How many of those evaluations have been made.
    steps: np.ndarray
    earlier_steps: np.ndarray  # In earlier stages, under a total budget.
    final_evaluations: np.ndarray  # [agents, final tasks, eval_steps of the total budget]
    final_phases: np.ndarray  # How many of those have been made.

    @classmethod
    def entering(cls, plan: StagePlan, agents: int, last: "StageHistory | None") -> "StageHistory":
        """Returns an empty history. `last` is the stage before's, for a total budget."""
        shape, zeros = (agents, len(plan.eval_steps)), np.zeros((4, agents), np.int64)
        empty = (np.zeros(shape), np.zeros(shape, np.int64), zeros[0], zeros[1])
        final = plan.final_evaluation
        if last and final:
            earlier = last.earlier_steps + last.steps
            return cls(*empty, earlier, last.final_evaluations.copy(), last.final_phases.copy())
        grid = (len(final.tasks), len(final.eval_steps)) if final else (0, 0)
        return cls(*empty, zeros[2], np.zeros((agents, *grid)), zeros[3])

    @classmethod
    def joined(cls, histories: Sequence["StageHistory"]) -> "StageHistory":
        return cls._make(map(np.concatenate, zip(*histories, strict=True)))

    def split(self, parts: int) -> list["StageHistory"]:
        return list(map(StageHistory, *(np.split(field, parts) for field in self)))

    def curve(self) -> Curve:
        """Returns the stage's curve. After an early end, the last evaluation is repeated."""
        columns = np.minimum(np.arange(self.steps_at.shape[1]), self.phases[:, None] - 1)
        evaluations, steps = (np.take_along_axis(x, columns, 1) for x in self[:2])
        return Curve(evaluations, np.diff(steps, prepend=0), evaluations)

    def final_curve(self, final: FinalTaskEvaluation) -> Curve:
        """Returns the first final task's evaluations over the whole budget."""
        steps = np.tile(np.diff(final.eval_steps, prepend=0), (len(self.steps), 1))
        return Curve(self.final_evaluations[:, 0], steps, self.final_evaluations[:, 0])
