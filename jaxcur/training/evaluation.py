"""When the target is evaluated, and on which episodes."""

import math

import numpy as np

from jaxcur.experiments.experiment import Experiment
from jaxcur.learners.seeds import derived_seeds, trial_seeds
from jaxcur.learners.session import Session
from jaxcur.training.record import Measurement
from jaxcur.training.settings import LoopSettings, budget_of

_AGENT = np.array([0])  # The session's only one.


class TargetEvaluation:
    """By default, evaluations are far enough apart to cost no more than the learning does."""

    def __init__(
        self, experiment: Experiment, loop: LoopSettings, trial: int, teacher_steps: int
    ) -> None:
        learner, metrics, target = (
            experiment.base_learner,
            experiment.metrics,
            experiment.family.target,
        )
        self._target, self._loop, self._total = target, loop, budget_of(experiment)
        self._seeds = trial_seeds(experiment.seed, f"\n{target.name}", [trial])
        self._episodes = metrics.evaluation_episodes
        if "evaluation_episodes" not in metrics.model_fields_set:
            is_random = learner.evaluation_episodes(target) > 1
            self._episodes = loop.evaluation_episodes if is_random else 1
        updates = math.ceil(self._episodes * target.max_steps / teacher_steps)
        every = metrics.evaluate_steps or teacher_steps * max(
            updates, loop.updates_between_evaluations
        )
        self._every = learner.rollout_steps * math.ceil(every / learner.rollout_steps)
        self._growth = 0 if metrics.evaluate_steps else loop.evaluation_growth

    def next_after(self, steps: int) -> int:
        """Returns the steps of the next evaluation. Only the last depends on the budget."""
        due = 0
        while due <= steps:
            due += self._every * max(1, int(self._growth * due / self._every))
        return min(due, self._total)

    def measure(self, session: Session, steps: int) -> Measurement:
        return self._mean(session, steps, derived_seeds(self._seeds, np.array([steps])))

    def confirm(self, session: Session, steps: int) -> Measurement:
        """Plays more episodes, and other ones, in rounds of the size that is compiled already."""
        rounds = np.arange(math.ceil(self._loop.confirming_episodes / self._episodes))
        first = derived_seeds(self._seeds, np.array([steps]))
        return self._mean(session, steps, derived_seeds(first.repeat(len(rounds), axis=0), rounds))

    def _mean(self, session: Session, steps: int, seeds: np.ndarray) -> Measurement:
        before = session.evaluation_steps[0]
        means = [session.evaluate(self._target, _AGENT, s[None], self._episodes) for s in seeds]
        return Measurement(
            steps, float(np.mean(means)), float(session.evaluation_steps[0] - before)
        )
