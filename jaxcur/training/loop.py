"""Takes any learner's session through a `PhasedPlan`: evaluation, promotion and the budget."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from jaxcur.domains.task import Task
from jaxcur.learners.plan import PhasedPlan, marks
from jaxcur.learners.seeds import derived_seeds
from jaxcur.learners.session import Session
from jaxcur.results.curves import Curve
from jaxcur.results.metrics import reaches
from jaxcur.teachers.evaluation_progress import Teacher

NEVER = 2**31 - 1


class StageHistory(NamedTuple):
    """How far agents are in a stage. Each field has the lanes along its first axis."""

    evaluations: np.ndarray  # [lanes, marks]
    steps_at: np.ndarray  # [lanes, marks]
    phases: np.ndarray  # How many marks have been evaluated.
    steps: np.ndarray
    before: np.ndarray  # The steps of earlier stages.
    watched: np.ndarray  # [lanes, final tasks, marks of the total]
    watches: np.ndarray  # How many of those have been evaluated.

    @classmethod
    def entering(cls, plan: PhasedPlan, lanes: int, last: "StageHistory | None") -> "StageHistory":
        """`last` is from the stage before, which matters only under a total budget."""
        shape, zeros = (lanes, len(plan.marks)), np.zeros((4, lanes), np.int64)
        own = np.zeros(shape), np.zeros(shape, np.int64), zeros[0], zeros[1]
        if last and plan.watch:
            return cls(*own, last.before + last.steps, last.watched.copy(), last.watches.copy())
        watch = plan.watch
        grid = (len(watch.tasks), len(marks(watch.total_steps, watch.every))) if watch else (0, 0)
        return cls(*own, zeros[2], np.zeros((lanes, *grid)), zeros[3])

    def lengthened(self, short: PhasedPlan, long: PhasedPlan) -> "StageHistory":
        """Goes on from a shorter duration, without a last phase that the longer one lacks."""
        shared = len(short.marks) - bool(short.length % short.every)
        course = StageHistory._make(field.copy() for field in self)
        wider = [(0, 0), (0, len(long.marks) - shared)]
        return course._replace(
            evaluations=np.pad(self.evaluations[:, :shared], wider),
            steps_at=np.pad(self.steps_at[:, :shared], wider),
            phases=np.minimum(self.phases, shared),
        )

    def curve(self) -> Curve:
        """After a stage has ended early, its last evaluation stands and no steps are added."""
        columns = np.minimum(np.arange(self.steps_at.shape[1]), self.phases[:, None] - 1)
        evaluations, steps = (np.take_along_axis(x, columns, 1) for x in self[:2])
        return Curve(evaluations, np.diff(steps, prepend=0), evaluations)

    def watched_curve(self, plan: PhasedPlan) -> Curve:
        """The first final task's evaluations over the whole budget."""
        assert plan.watch
        steps = np.diff(marks(plan.watch.total_steps, plan.watch.every), prepend=0)
        return Curve(self.watched[:, 0], np.tile(steps, (len(self.steps), 1)), self.watched[:, 0])


def follow_phases(
    session: Session, plan: PhasedPlan, course: StageHistory, seeds_of: Callable[[Task], np.ndarray]
) -> None:
    """Fills in `course`. `seeds_of` gives [lanes, 2] for a task's evaluation episodes."""
    own, watch, count = plan.marks, plan.watch, len(course.steps)
    grid = marks(watch.total_steps, watch.every) if watch else np.array([], int)
    total = watch.total_steps if watch else np.inf
    teacher = Teacher(count, len(plan.tasks)) if plan.teacher else None
    episodes = np.zeros(count, np.int64)

    def scores(task: Task, lanes: np.ndarray, counts: np.ndarray, repeats: int) -> np.ndarray:
        seeds = derived_seeds(seeds_of(task)[lanes], counts[lanes])
        return session.evaluate(task, lanes, seeds, repeats)

    def unfinished() -> np.ndarray:
        last = np.arange(count), np.maximum(course.phases - 1, 0)
        promoted = plan.until is not None and reaches(course.evaluations[last], plan.until)
        broke = course.before + course.steps_at[last] >= total
        return (course.phases == 0) | ((course.phases < len(own)) & ~(promoted | broke))

    while True:
        clock, position = course.before + course.steps, course.steps if plan.in_steps else episodes
        due = unfinished() & ((position >= _next(own, course.phases)) | (clock >= total))
        if (lanes := np.flatnonzero(due)).size:
            repeats = plan.evaluation_episodes
            by_task = np.array([scores(t, lanes, position, repeats) for t in plan.tasks]).T
            course.evaluations[lanes, course.phases[lanes]] = by_task.mean(axis=1)
            course.steps_at[lanes, course.phases[lanes]] = course.steps[lanes]
            course.phases[lanes] += 1
            if teacher:
                session.prefer(teacher.chances_after(lanes, by_task))
        if watch and (lanes := np.flatnonzero(clock >= _next(grid, course.watches))).size:
            for row, task in enumerate(watch.tasks):
                values = scores(task, lanes, clock, watch.episodes)
                course.watched[lanes, row, course.watches[lanes]] = values
            course.watches[lanes] += 1
        if not (going := unfinished()).any():
            return
        mark, never = _next(own, course.phases), np.full(count, NEVER)
        steps = np.minimum(
            mark if plan.in_steps else never, _next(grid, course.watches) - course.before
        )
        stops = np.where(going, steps, course.steps), never if plan.in_steps else mark
        course.steps[:], episodes = session.advance(*stops)


def _next(counts: np.ndarray, passed: np.ndarray) -> np.ndarray:
    return np.append(counts, NEVER)[passed]
