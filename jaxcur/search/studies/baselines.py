"""Compares a curriculum with its alternatives, at equal total steps and on held-out trials."""

import contextlib
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Annotated

import numpy as np
from pydantic import Field

from jaxcur.errors import InputError, keyword
from jaxcur.experiments.loading import Source
from jaxcur.search.execution.bars import expect, silenced
from jaxcur.search.execution.evaluator import Evaluator, evaluator_for
from jaxcur.search.results.baseline_comparison import BASELINES, CHOSEN, BaselineComparison, label
from jaxcur.search.results.experiment_info import ExperimentInfo
from jaxcur.search.results.held_out_scores import CurriculumScore
from jaxcur.search.results.result import Score, expand
from jaxcur.search.results.scorer import Metric, metric_name
from jaxcur.search.stage import MIXING_ROLES, Curriculum
from jaxcur.search.studies.held_out import default_trials, on_held_out_trials
from jaxcur.search.studies.metric_bounds import metric_bounds
from jaxcur.stats import TrialData
from jaxcur.validation import Integer, checked

Baselines = str | Iterable[str]  # Names, with commas or as a sequence, or "all".


@checked
def compare_curricula(
    experiment: Evaluator | Source,
    curriculum: Sequence[str],
    *,
    against: Iterable[Sequence[str]] = (),
    baselines: Baselines = "all",
    metric: Metric = "regret",
    trials: Annotated[Integer, Field(ge=2)] | None = None,
) -> BaselineComparison:
    """Compares a curriculum with other curricula and with baselines.

    Args:
      baselines: Any of "none", "listed", "uniform", "teacher" and "auto_teacher", or "all". That
        includes the last only where the final task has `easier`.
      trials: How many held-out trials. The default suits the learner's cost.
    """
    with evaluator_for(experiment) as evaluator:
        chosen, *others = map(evaluator.planner.curriculum, [curriculum, *against])
        count = trials or default_trials(evaluator.experiment)
        evaluator.experiment.check_trials(count)
        names = baseline_names(baselines, evaluator.experiment.has_variants)
        with EqualSteps(evaluator, chosen, metric, count, names) as equal:
            return equal.comparison(others)


def baseline_names(given: Baselines, has_variants: bool) -> list[str]:
    words = [
        word for word in (given.split(",") if isinstance(given, str) else given) if word.strip()
    ]
    names = {keyword("baseline", word, [*BASELINES, "all"]) for word in words}
    if "all" in names:
        names |= BASELINES.keys() - (set() if has_variants else {"auto_teacher"})
    return [name for name in BASELINES if name in names]


class EqualSteps(contextlib.ExitStack):
    """An experiment's held-out trials with `total_steps`: by default, a curriculum's mean total."""

    def __init__(
        self,
        evaluator: Evaluator,
        chosen: Curriculum,
        metric: Metric,
        trials: int,
        baselines: Sequence[str],
    ) -> None:
        super().__init__()
        self._chosen = chosen
        self._metric = metric
        self._trials = trials
        self._baselines = baselines
        self._experiment, self._reason = evaluator.experiment, ""
        self._weights = evaluator.weights(metric)
        self.total_steps = evaluator.experiment.total_steps or _mean_total(evaluator, chosen)
        self.evaluator: Evaluator | None = None
        try:
            if not evaluator.experiment.total_steps:
                variant = evaluator.experiment.replace(total_steps=self.total_steps)
                evaluator = self.enter_context(evaluator.for_experiment(variant))
            self.evaluator = on_held_out_trials(evaluator, trials)
        except InputError as error:
            self._reason = _cause(error)

    def comparison(self, others: Sequence[Curriculum] = ()) -> BaselineComparison:
        named = {name: self._baseline(name) for name in self._baselines}
        named |= {label(other): other for other in others}
        reasons = dict(self._obstacles(named))
        standings = self.standings({name: c for name, c in named.items() if name not in reasons})
        return BaselineComparison(
            metric=metric_name(self._metric),
            total_steps=self.total_steps,
            trials=self._trials,
            chosen=standings.get(CHOSEN),
            others={name: standings.get(name) for name in named},
            reasons=reasons,
            counts_cost=bool(self._weights) and "jumpstart" not in self._weights,
            data=self._trial_data(standings) if standings else None,
        )

    def _trial_data(self, standings: Mapping[str, CurriculumScore]) -> TrialData:
        assert self.evaluator
        curricula = [standing.curriculum for standing in standings.values()]
        with silenced(self.evaluator):
            results = self.evaluator.evaluate(curricula)
            own = self.evaluator.per_trial(curricula, self._metric)
        tables = {
            name: np.array([r.per_trial[name] for r in results]) for name in results[0].per_trial
        }
        tables = {metric_name(self._metric): own} | tables
        curves = np.array([result.evaluations for result in results])
        return TrialData(
            values={
                k: dict(zip(standings, x[..., None].astype(float), strict=True))
                for k, x in tables.items()
            },
            steps=np.asarray(results[0].actions)[0].cumsum().astype(np.int64),
            curves=dict(zip(standings, curves[:, :, None].astype(float), strict=True)),
        )

    def standings(self, named: Mapping[str, Curriculum]) -> dict[str, CurriculumScore]:
        """Returns the chosen curriculum's first, and then those of the others."""
        if not self.evaluator:
            return {}
        named = {CHOSEN: self._chosen, **named}
        expect(self.evaluator.progress, len(named), "curricula at equal steps")
        results = self.evaluator.evaluate(named.values())
        values = self.evaluator.per_trial(named.values(), self._metric)
        bounds = metric_bounds(self.evaluator.planner, self._weights, self._chosen)
        return {
            name: CurriculumScore.of(
                result.curriculum, own, values[0], result.per_trial["success_rate"], bounds
            )
            for name, result, own in zip(named, results, values, strict=True)
        }

    def _baseline(self, name: str) -> Curriculum:
        special: dict[str, Curriculum] = {role: (stage,) for stage, role in MIXING_ROLES.items()}
        return {"listed": self._experiment.sources, **special}.get(name, ())

    def _obstacles(self, named: Mapping[str, Curriculum]) -> Iterator[tuple[str, str]]:
        for name, curriculum in named.items():
            mixes_all = name in MIXING_ROLES.values()
            if not self.evaluator:
                yield name, self._reason
            elif mixes_all and "jumpstart" in self._weights:
                yield name, "it trains on the final task from the start, and so has no jumpstart"
            elif mixes_all and curriculum[0] in self._experiment.by_name:
                yield name, f"a task is named {curriculum[0]}"
            else:
                try:
                    list(map(self.evaluator.planner.plan, curriculum))
                except InputError as error:
                    yield name, _cause(error)


def _cause(error: InputError) -> str:
    """Without the stage, which may be one that the user never named."""
    return str(error).partition("': ")[2] or str(error)


def _mean_total(evaluator: Evaluator, curriculum: Curriculum) -> int:
    expect(evaluator.progress, 1)
    (score,) = evaluator.scores([curriculum])
    return mean_steps(score, evaluator.info)


def mean_steps(score: Score, info: ExperimentInfo) -> int:
    """Of one run: a curriculum and then a final task."""
    rows = expand(score.summary, score.source_steps, info)
    return max(1, round(float((rows["source_steps"] + rows["final_steps"]).mean())))
