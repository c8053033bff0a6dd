"""The calls that a live `Evaluator` and a precomputed `Table` both answer, and their results."""

import abc
import dataclasses
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import TYPE_CHECKING, NamedTuple, Self

import numpy as np
import numpy.typing as npt

from jaxcur.errors import InputError, import_extra, keyword
from jaxcur.search.algorithms.problem import Costs, Problem, TrialSource
from jaxcur.search.experiment_info import ExperimentInfo
from jaxcur.search.metrics import ALL_METRICS, METRICS, metrics_of
from jaxcur.search.space import Curriculum
from jaxcur.stats import mean_over_trials

if TYPE_CHECKING:
    from pandas import DataFrame


def curricula_frame(
    curricula: Sequence[Curriculum], columns: Mapping[str, npt.ArrayLike]
) -> "DataFrame":
    """Returns a row for each curriculum, which stays a tuple so that it can be evaluated again."""
    about = {"curriculum": list(curricula), "length": list(map(len, curricula))}
    return import_extra("pandas", "pandas").DataFrame({**about, **columns})


def results_frame(
    curricula: Sequence[Curriculum], per_trial: Mapping[str, np.ndarray]
) -> "DataFrame":
    """Takes columns as [curricula, trials], and gives each trial a row."""
    trials = next(iter(per_trial.values())).shape[1]
    columns = {name: values.ravel() for name, values in per_trial.items()}
    repeated = [curriculum for curriculum in curricula for _ in range(trials)]
    return curricula_frame(repeated, {"trial": np.tile(range(trials), len(curricula)), **columns})


class Score(NamedTuple):
    """A curriculum's results without its curves."""

    summary: np.ndarray  # [SUMMARY for each final task, trials]
    source_steps: np.ndarray  # [trials]
    remembered: int  # How many of its last stages shape the agent at the curriculum's end.
    remembered_in_final: int  # How many shape the agent in the final task.

    def of_trial(self, column: int) -> "Score":
        """Returns the score of one trial, by its place among this score's trials."""
        return Score(self.summary[:, [column]], self.source_steps[[column]], *self[2:])


class StageResult(NamedTuple):
    """One stage of a curriculum. Its curves are None where a store of format 1 lacks them.

    Attributes:
      name: The stage's name.
      steps: [trials] the learning steps in the stage.
      promoted: [trials] whether an evaluation reached the stage's `until`.
      returns: [trials, episodes], or [trials, phases] if the stage is measured in phases.
      actions: The learning steps behind each of `returns`.
      evaluations: [trials, phases] the mean return of each evaluation phase.
    """

    name: str
    steps: np.ndarray
    promoted: np.ndarray
    returns: np.ndarray | None
    actions: np.ndarray | None
    evaluations: np.ndarray | None


@dataclasses.dataclass(frozen=True, eq=False)
class Result:
    """One curriculum's outcome in each trial. A `Table` has no curves, so there they are None.

    Attributes:
      curriculum: The stages' names.
      per_trial: [trials] values of each metric, with "success_rate" and
        "censored_time_to_threshold", and of "source_steps" and "final_steps".
      returns: [trials, episodes] in the final task. In a task that lasts for a number of steps,
        the evaluation phases stand for the episodes.
      actions: [trials, episodes] the learning steps behind each of `returns`.
      evaluations: [trials, phases] the mean return of each evaluation phase in the final task.
      stages: The steps and the curves of each stage, and then of each final task.
    """

    curriculum: Curriculum
    per_trial: dict[str, np.ndarray]
    returns: np.ndarray | None = None
    actions: np.ndarray | None = None
    evaluations: np.ndarray | None = None
    stages: tuple[StageResult, ...] = ()

    @property
    def metrics(self) -> dict[str, float]:
        """Each metric's mean. It is NaN if the weights diverged or the metric lacks a setting."""
        return {name: float(mean_over_trials(self.per_trial[name])) for name in METRICS}

    @property
    def reached_threshold(self) -> int:
        """The number of trials that reached the threshold."""
        return int((self.per_trial["success_rate"] == 1).sum())

    @property
    def diverged(self) -> int:
        """The number of trials in which the weights diverged."""
        return int(np.isnan(self.per_trial["jumpstart"]).sum())

    def to_frame(self) -> "DataFrame":
        """Converts `per_trial` for pandas.

        Returns:
          A data frame with a row for each trial.

        Raises:
          InputError: If the extra `pandas` is not installed.
        """
        return results_frame([self.curriculum], {k: v[None] for k, v in self.per_trial.items()})

    def __repr__(self) -> str:
        return f"Result({list(self.curriculum)}, {self.metrics})"


# A name, weights by name, or a function that returns a number or one number for each trial.
Metric = str | Mapping[str, float] | Callable[[Result], npt.ArrayLike]

STRONG = ("time_to_threshold", "censored_time_to_threshold")  # These count the source stages.
UNCENSORED = ("time_to_threshold", "weak_time_to_threshold")  # One miss makes their mean -∞.


class Scorer(abc.ABC):
    """Gives the results of an experiment's curricula, by training or by looking them up."""

    info: ExperimentInfo

    @abc.abstractmethod
    def evaluate(self, curricula: Iterable[Sequence[str]]) -> list[Result]:
        """Evaluates curricula under every metric.

        Args:
          curricula: Each is a sequence of stages' names.

        Returns:
          A `Result` for each curriculum.
        """

    @abc.abstractmethod
    def scores(self, curricula: Sequence[Curriculum]) -> list[Score]:
        """Like `evaluate`, without curves, for curricula that are known to be allowed.

        Args:
          curricula: Tuples of stages' names.

        Returns:
          A `Score` for each curriculum.
        """

    @abc.abstractmethod
    def remembered(self, names: tuple[str, ...]) -> tuple[str, ...]:
        """Drops the first stages of a sequence, as far as they leave no trace in an agent.

        Args:
          names: Of stages. The last may name a final task.

        Returns:
          The end of `names` that gives the same agent.
        """

    def quiet(self) -> Self:
        """Gives a view for look-ups of results whose progress has been reported already.

        Returns:
          A scorer with the same results, which reports no progress.
        """
        return self

    def canonical(self, curriculum: Curriculum) -> Curriculum:
        """Drops the stages whose effect is erased before the agent meets a final task.

        Args:
          curriculum: A tuple of stages' names.

        Returns:
          The shortest end of the curriculum that brings the same agent into every final task.
        """
        return max((self.remembered((*curriculum, f))[:-1] for f in self.info.finals), key=len)

    @abc.abstractmethod
    def costs(self, curriculum: Curriculum) -> Costs:
        """Says what a curriculum has cost.

        Args:
          curriculum: It must have been evaluated.

        Returns:
          The learning steps of each run that it needs, over all trials. Curricula that share a run
          have the same key for that run.
        """

    def values(self, curricula: Iterable[Sequence[str]], metric: Metric) -> list[float]:
        """Evaluates curricula under one metric. Greater is better.

        Args:
          curricula: Each is a sequence of stages' names.
          metric: A name, weights by name, or a function of a `Result`.

        Returns:
          Each curriculum's mean over the trials. It is NaN if the weights diverged, and -∞ for a
          time to threshold that some trial never reached.

        Raises:
          InputError: If a stage or the metric is unknown.
        """
        return mean_over_trials(self.per_trial(curricula, metric)).tolist()

    def per_trial(self, curricula: Iterable[Sequence[str]], metric: Metric) -> np.ndarray:
        """Like `values`, without the mean over the trials.

        Args:
          curricula: Each is a sequence of stages' names.
          metric: A name, weights by name, or a function of a `Result`.

        Returns:
          [curricula, trials] values.

        Raises:
          InputError: If a stage or the metric is unknown.
        """
        weights = self.weights(metric)
        checked = self._checked(curricula)
        if not checked:
            return np.empty((0, self.info.trials))
        if callable(metric):
            return values_of_results(self.evaluate(checked), metric)
        return values_of_scores(self.scores(checked), weights, self.info)

    def weights(self, metric: Metric) -> dict[str, float]:
        """Checks a metric.

        Args:
          metric: A name, weights by name, or a function of a `Result`.

        Returns:
          The weights that are not 0, by the metrics' names. A function has none.

        Raises:
          InputError: If a name is unknown, or the experiment lacks a setting that it needs.
        """
        if callable(metric):
            return {}
        weights = {}
        for name, weight in (metric if isinstance(metric, Mapping) else {metric: 1}).items():
            if not isinstance(weight, int | float | np.number) or not np.isfinite(weight):
                raise InputError(f"metric: the weight of {name} should be a number, not {weight!r}")
            name = keyword("metric", name, ALL_METRICS)
            if name in self.info.missing:
                raise InputError(
                    f"the metric {name} needs {self.info.missing[name]} under [metrics]: it "
                    f"cannot be computed for the task {self.info.final!r}"
                )
            if name.startswith("censored") and not self.info.most_steps:
                raise InputError(
                    f"the metric {name} is not in a table of format 1, which an earlier jaxcur "
                    "wrote; run exhaust again to make a new table"
                )
            weights[name] = float(weight)
        if not any(weights.values()):
            raise InputError("metric: a mix needs a weight that is not 0")
        return {name: weight for name, weight in weights.items() if weight}

    @abc.abstractmethod
    def trial_source(self, metric: Metric) -> TrialSource:
        """Gives access to single trials, for a search that allocates them.

        Args:
          metric: A name, weights by name, or a function of a `Result`.

        Returns:
          A source for curricula that are known to be allowed.
        """

    def runs(self, curriculum: Curriculum) -> list[tuple[str, ...]]:
        """Names the runs that a curriculum needs.

        Args:
          curriculum: A tuple of stages' names.

        Returns:
          For each stage and then each final task, the names of the stages that shape its agent.
        """
        prefixes = [curriculum[:length] for length in range(1, len(curriculum) + 1)]
        prefixes += [(*curriculum, final) for final in self.info.finals]
        return list(map(self.remembered, prefixes))

    def problem(
        self,
        metric: Metric,
        *,
        budget: int | None = None,
        seed: int = 0,
        step_budget: int | None = None,
        seconds: float | None = None,
        batch_size: int | None = None,
        on_best: Callable[[Curriculum, float], None] | None = None,
        on_share: Callable[[float], None] | None = None,
    ) -> Problem:
        """Makes a search problem over this experiment's curricula.

        Args:
          metric: A name, weights by name, or a function of a `Result`.
          budget: The most distinct curricula to evaluate. By default, all of them.
          seed: Seeds the search's own choices.
          step_budget: The learning steps after which the search is ended.
          seconds: The time after which the search is ended.
          batch_size: The fewest single trials to ask for at once.
          on_best: Called with each new best curriculum and its value.
          on_share: Called with the share of its budget that the `auto` search has spent.

        Returns:
          A new `Problem`, in which nothing has been evaluated.

        Raises:
          InputError: If the metric is unknown, or lacks a setting.
        """
        weights = self.weights(metric)
        # Erased tasks only cost time, so they can be dropped. A user's function may value them.
        droppable = weights and all(w >= 0 for name, w in weights.items() if name in STRONG)
        source = self.trial_source(metric)
        return Problem(
            lambda curricula: self.values(curricula, metric),
            self.info.space,
            self.info.max_length,
            budget=budget,
            seed=seed,
            canonical=self.canonical if droppable else tuple,
            costs=self.costs,
            step_budget=step_budget,
            seconds=seconds,
            source=dataclasses.replace(source, width=batch_size or source.width),
            on_best=on_best,
            on_share=on_share,
        )

    def _checked(self, curricula: Iterable[Sequence[str]]) -> list[Curriculum]:
        return list(map(self.info.space.check, curricula))


def metric_name(metric: Metric) -> str:
    """Returns what reports call a metric."""
    if isinstance(metric, str):
        return keyword("metric", metric, ALL_METRICS)
    if isinstance(metric, Mapping):
        return " + ".join(f"{weight:g} {name}" for name, weight in metric.items())
    return getattr(metric, "__name__", "the metric")


def mixed(rows: Mapping[str, np.ndarray], weights: Mapping[str, float]) -> np.ndarray:
    """Returns the weighted sum of some of the metrics in `rows`."""
    return np.sum([weight * rows[name] for name, weight in weights.items()], axis=0)


def values_of_scores(
    scores: Sequence[Score], weights: Mapping[str, float], info: ExperimentInfo
) -> np.ndarray:
    """Returns [curricula, trials] values under weights by name."""
    summaries, source_steps, *_ = zip(*scores, strict=True)
    return mixed(metrics_of(np.array(summaries), np.array(source_steps), info), weights)


def censored_values(
    scores: Sequence[Score], weights: Mapping[str, float], info: ExperimentInfo
) -> np.ndarray:
    """Like `values_of_scores`, but a miss of the threshold counts as the whole final task."""
    summaries, source_steps, *_ = zip(*scores, strict=True)
    rows = metrics_of(np.array(summaries), np.array(source_steps), info)
    if not info.total_steps:  # With a total, every time is censored already.
        rows["time_to_threshold"] = rows["censored_time_to_threshold"]
        rows["weak_time_to_threshold"] = rows["censored_time_to_threshold"] + rows["source_steps"]
    return mixed(rows, weights)


def values_of_results(
    results: Sequence[Result], metric: Callable[[Result], npt.ArrayLike]
) -> np.ndarray:
    """Returns [curricula, trials] values under a user's function."""
    return np.array([_call(metric, result) for result in results])


def _call(metric: Callable[[Result], npt.ArrayLike], result: Result) -> np.ndarray:
    trials = len(result.per_trial["jumpstart"])
    value = metric(result)
    if value is None or np.shape(value) not in [(), (trials,)]:
        raise InputError(f"metric: should return a number or one for each trial, not {value!r:.60}")
    return np.full(trials, np.nan if result.diverged else value, np.float64)
