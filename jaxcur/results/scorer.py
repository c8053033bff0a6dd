"""The calls that a live `Evaluator` and a precomputed `Table` both answer."""

import abc
from collections.abc import Callable, Iterable, Mapping, Sequence

import numpy as np
import numpy.typing as npt

from jaxcur.curricula.stage import Curriculum
from jaxcur.errors import InputError, keyword
from jaxcur.results.outline import Outline
from jaxcur.results.result import METRICS, Result, Score, expand
from jaxcur.results.statistics import mean_over_trials
from jaxcur.search.problem import Costs, Problem

# A name, weights by name, or a function that returns a number or one number for each trial.
Metric = str | Mapping[str, float] | Callable[[Result], npt.ArrayLike]


class Scorer(abc.ABC):
    outline: Outline

    @abc.abstractmethod
    def evaluate(self, curricula: Iterable[Sequence[str]]) -> list[Result]:
        """Returns the result of each curriculum, a sequence of source tasks' names."""

    @abc.abstractmethod
    def scores(self, curricula: Sequence[Curriculum]) -> list[Score]:
        """Like `evaluate`, without curves, for curricula that are known to be allowed."""

    @abc.abstractmethod
    def remembered(self, names: tuple[str, ...]) -> tuple[str, ...]:
        """Returns the shortest end of a sequence of stages that leaves the very same agent."""

    @abc.abstractmethod
    def costs(self, curriculum: Curriculum) -> Costs:
        """Returns the learning steps of each run that an evaluated curriculum needs."""

    def values(self, curricula: Iterable[Sequence[str]], metric: Metric) -> list[float]:
        """Returns each curriculum's mean under `metric`."""
        return mean_over_trials(self.per_trial(curricula, metric)).tolist()

    def per_trial(self, curricula: Iterable[Sequence[str]], metric: Metric) -> np.ndarray:
        """Returns [curricula, trials] under `metric`."""
        weights, checked = self.weights(metric), self._checked(curricula)
        if not checked:
            return np.empty((0, self.outline.trials))
        if callable(metric):
            return np.array([_call(metric, result) for result in self.evaluate(checked)])
        summaries, source_steps, *_ = zip(*self.scores(checked), strict=True)
        return mixed(expand(np.array(summaries), np.array(source_steps)), weights)

    def weights(self, metric: Metric) -> dict[str, float]:
        """Checks a metric and returns it as weights by name: none for a function."""
        if callable(metric):
            return {}
        weights = {}
        for name, weight in (metric if isinstance(metric, Mapping) else {metric: 1}).items():
            if not isinstance(weight, int | float | np.number) or not np.isfinite(weight):
                raise InputError(f"metric: the weight of {name} should be a number, not {weight!r}")
            name = keyword("metric", name, METRICS)
            if name in self.outline.missing:
                raise InputError(
                    f"the metric {name} needs {self.outline.missing[name]} under [metrics]: it "
                    f"cannot be computed for the task {self.outline.final!r}"
                )
            weights[name] = float(weight)
        if not any(weights.values()):
            raise InputError("metric: a mix needs a weight that is not 0")
        return {name: weight for name, weight in weights.items() if weight}

    def problem(self, metric: Metric, *, budget: int | None = None, seed: int = 0) -> Problem:
        """Returns a new search problem over this experiment's curricula."""
        weights, final = self.weights(metric), self.outline.final
        # Erased tasks only cost time. A function may see more in them.
        droppable = weights and weights.get("time_to_threshold", 0) >= 0
        return Problem(
            lambda curricula: self.values(curricula, metric),
            self.outline.space,
            self.outline.max_length,
            budget=budget,
            seed=seed,
            canonical=(lambda c: self.remembered((*c, final))[:-1]) if droppable else tuple,
            costs=self.costs,
        )

    def _checked(self, curricula: Iterable[Sequence[str]]) -> list[Curriculum]:
        return list(map(self.outline.space.check, curricula))


def mixed(rows: Mapping[str, np.ndarray], weights: Mapping[str, float]) -> np.ndarray:
    return np.sum([weight * rows[name] for name, weight in weights.items()], axis=0)


def _call(metric: Callable[[Result], npt.ArrayLike], result: Result) -> np.ndarray:
    trials = len(result.per_trial["jumpstart"])
    value = metric(result)
    if value is None or np.shape(value) not in [(), (trials,)]:
        raise InputError(f"metric: should return a number or one for each trial, not {value!r:.60}")
    return np.full(trials, np.nan if result.diverged else value, np.float64)
