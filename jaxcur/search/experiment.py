"""An experiment as a search sees it: with its space of curricula, and a plan for each stage."""

import functools
from collections.abc import Iterable

from jaxcur.experiments.experiment import Experiment
from jaxcur.experiments.loading import Source, load_experiment
from jaxcur.learners.plan import Evaluation
from jaxcur.learners.sarsa.settings import before_epsilon_falls
from jaxcur.search.planning import Planner, StagePlan
from jaxcur.search.results.experiment_info import ExperimentInfo
from jaxcur.search.space import Space
from jaxcur.search.stage import Curriculum
from jaxcur.tasks.target import Goals


class SearchExperiment(Experiment):
    """It has no fields of its own, and `replace` keeps its class."""

    @property
    def evaluation(self) -> Evaluation:
        return self.planner.evaluation_in_episodes(self.by_name[self.finals[0]])

    def curriculum(self, names: Iterable[str]) -> Curriculum:
        """Checks a sequence of stages' names."""
        return self.curricula.check(names, any_stage=True)

    @functools.cached_property
    def curricula(self) -> Space:
        """Those that a search may try."""
        return Space(self.sources, self.longest, self.finals, **dict(self.space))

    @functools.cached_property
    def planner(self) -> Planner:
        settings = self.family, self.metrics, self.total_steps
        return Planner(self.base_learner, self.by_name, self.curricula, *settings)

    def plan(self, stage: str) -> StagePlan:
        return self.planner.plan(self.curricula.stage(stage))

    def remembered(self, names: tuple[str, ...]) -> tuple[str, ...]:
        kept = self.planner.remembered(tuple(map(self.curricula.stage, names)))
        return names[len(names) - len(kept) :]

    def goals_of(self, stage: str) -> Goals | None:
        return self.goals_by_final.get(stage)

    def _jumpstart_steps(self) -> tuple[int, ...]:
        """Returns the most steps that jumpstart needs in each final task, if that is known."""
        if self.learner or self.total_steps or ":" in self.agent.kind:
            return ()
        episodes = before_epsilon_falls(self.metrics.jumpstart_episodes)
        finals = (self.by_name[name] for name in self.finals)
        return tuple(0 if task.steps else episodes * task.max_steps for task in finals)

    @functools.cached_property
    def info(self) -> ExperimentInfo:
        finals = [self.by_name[name] for name in self.finals]
        return ExperimentInfo(
            name=self.name,
            sources=self.sources,
            final=self.finals[0],
            max_length=self.longest,
            trials=self.trials,
            seed=self.seed,
            transfer=self.transfer_name,
            missing={
                k: v for goals in self.goals_by_final.values() for k, v in goals.missing().items()
            },
            other_finals=self.finals[1:],
            most_steps=tuple(
                self.total_steps or t.steps or t.episodes * t.max_steps for t in finals
            ),
            jumpstart_steps=self._jumpstart_steps(),
            total_steps=self.total_steps,
            **dict(self.space),
        )


def for_search(source: Source) -> SearchExperiment:
    given = source if isinstance(source, Experiment) else load_experiment(source)
    if isinstance(given, SearchExperiment):
        return given
    _ = given.base_learner  # Both then share it, with all that it has compiled.
    experiment = object.__new__(SearchExperiment)
    vars(experiment).update(vars(given))
    _ = experiment.curricula.stages  # They may be too many.
    return experiment
