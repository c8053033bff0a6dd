"""A family together with the tasks that a learner trains on."""

import math
from collections.abc import Sequence
from typing import NamedTuple

from jaxcur.envs.capabilities import Levelled, PythonEnvironment
from jaxcur.envs.task import Task
from jaxcur.errors import NoSuchLevel
from jaxcur.experiments.goals import goals_for
from jaxcur.experiments.settings import MetricSettings
from jaxcur.learners.interface import BaseLearner
from jaxcur.progress_bars import counted
from jaxcur.tasks.family import Family
from jaxcur.tasks.listing import Listing
from jaxcur.teachers.kinds import MakeMethod
from jaxcur.teachers.sampler import SamplerSettings

TEACHER_STEPS, TEACHER_EPISODES = 8192, 8
MAX_LENGTH = 2  # A search's default.


class TaskFamily(NamedTuple):
    listing: Listing
    tasks: tuple[Task, ...]  # The listed ones, in the order of the family's grid.
    final: Task  # With its own values. A target of many tasks need not hold it.

    @property
    def family(self) -> Family:
        return self.listing.family

    @property
    def is_listed(self) -> bool:
        """Whether its tasks are all that there is to it, as a search needs."""
        return self.family.target.is_one_task and not self.listing.parameters

    def without(self, left_out: Sequence[Sequence[int]]) -> "TaskFamily":
        gone = set(map(tuple, left_out))
        kept = [row for row, place in enumerate(self.listing.places) if place not in gone]
        places = tuple(self.listing.places[row] for row in kept)
        listing = self.listing._replace(family=self.family.without(gone), places=places)
        return TaskFamily(listing, tuple(self.tasks[row] for row in kept), self.final)

    def drawn(self) -> "TaskFamily":
        """Draws all levels, and leaves out the variants whose generator fails on a later seed."""
        failed = []
        domains = [task.domain for task in self.tasks]
        if all(isinstance(domain, Levelled) for domain in domains):
            domains[0].draw_ahead(domains)
        for task in counted(self.tasks, "Drawing levels"):
            try:
                if isinstance(task.domain, Levelled):
                    task.compiled_form()
            except NoSuchLevel:
                if not task.place:
                    raise
                failed.append(task.place)
        return self.without([*self.family.left_out, *failed]) if failed else self

    def sampler_settings(
        self,
        method: str | MakeMethod,
        learner: BaseLearner,
        metrics: MetricSettings,
        steps: int = TEACHER_STEPS,
        episodes: int = TEACHER_EPISODES,
    ) -> SamplerSettings:
        """The teacher learns after so many `steps`, or sooner where `episodes` come one by one."""
        if not learner.is_vectorized:
            steps = min(steps, episodes * max(task.max_steps for task in self.tasks))
        # Training episodes then have another reward than the one that a threshold is for.
        final = self.final.domain
        is_unrelated = isinstance(final, PythonEnvironment) and final.scores_other_reward
        own = [None if is_unrelated else task.spec.solved_at for task in self.tasks]
        return SamplerSettings(
            listing=self.listing,
            method=method,
            every=learner.rollout_steps * max(1, round(steps / learner.rollout_steps)),
            success=metrics.success,
            threshold=math.nan if is_unrelated else goals_for(self.final, metrics, None).threshold,
            own_thresholds=tuple(math.nan if each is None else each for each in own),
        )

    @property
    def note(self) -> str:
        """Says which variants are left out."""
        names = list(map(self.family.describe, self.family.left_out))
        shown = "; ".join(names[:4]) + "; …" * bool(names[4:])
        return f"{len(names)} variants have no levels, and are left out: {shown}." if names else ""


def in_order(tasks: Sequence[Task]) -> TaskFamily:
    """Several tasks are a family too, with one axis."""
    family = Family({"task": [task.name for task in tasks]})
    return TaskFamily(
        Listing(family, tuple((n,) for n in range(len(tasks)))), tuple(tasks), tasks[-1]
    )
