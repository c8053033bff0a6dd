"""Every curriculum's results, so that a search needs no training."""

import dataclasses
import functools
import os
from collections.abc import Hashable, Iterable, Sequence
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from jaxcur.errors import InputError
from jaxcur.search.algorithms.problem import Costs, Request, TrialResult, TrialSource
from jaxcur.search.experiment_info import ExperimentInfo
from jaxcur.search.metrics import SUMMARY, metrics_of
from jaxcur.search.results.scorer import (
    Metric,
    Result,
    Score,
    Scorer,
    curricula_frame,
    mixed,
    results_frame,
)
from jaxcur.search.space import Curriculum
from jaxcur.stats import mean_over_trials
from jaxcur.storage.search_files import read_table, write_table

if TYPE_CHECKING:
    from pandas import DataFrame

_CURRICULA_AT_ONCE = 4096


class Rank(NamedTuple):
    """Where a value stands among all curricula.

    Attributes:
      rank: 1 plus the number of strictly better curricula.
      tied: The number of other curricula with the same value.
    """

    rank: int
    tied: int


class _Arrays(NamedTuple):
    """Curricula are in the order of `Space.curricula`."""

    summaries: np.ndarray  # [agents, SUMMARY, trials]
    agent: np.ndarray  # [curricula] into `summaries`
    source_steps: np.ndarray  # [curricula, trials]
    remembered: np.ndarray  # [curricula, 2] as in `Score`


class Table(Scorer):
    """The results of every curriculum of an experiment, from `exhaust` or `load_table`.

    A table answers the same calls as an `Evaluator` by looking results up, so any search runs on it
    without training. It has no learning curves. Its `len` is the number of curricula.

    Args:
      info: The experiment's outline.
      arrays: The results. `collect` and `read` make them.
    """

    def __init__(self, info: ExperimentInfo, arrays: _Arrays) -> None:
        self.info = info
        self._arrays = arrays
        self._places: dict[Curriculum, int] = {}  # Searches ask for the same ones many times.
        self._means: dict[Hashable, np.ndarray] = {}

    @classmethod
    def collect(cls, info: ExperimentInfo, scores: Iterable[tuple[Curriculum, Score]]) -> "Table":
        """Makes a table from the scores of all curricula.

        Args:
          info: The experiment's outline.
          scores: Every curriculum once with its score, in any order.

        Returns:
          A table that keeps one summary for each distinct agent.
        """
        count = info.space.size
        # Pages that are never written take no memory, so this costs one row for each agent.
        summaries = np.empty((count, len(SUMMARY) * len(info.finals), info.trials))
        agent = np.zeros(count, np.int32)
        row_of = np.full(count, -1, np.int32)
        steps = np.zeros((count, info.trials), np.int64)
        remembered = np.zeros((count, 2), np.int16)
        rows = 0
        for curriculum, score in scores:
            index = info.space.index(curriculum)
            shaping = curriculum[len(curriculum) - score.remembered_in_final :]
            shortest = index if shaping == curriculum else info.space.index(shaping)
            if row_of[shortest] < 0:
                row_of[shortest], summaries[rows] = rows, score.summary
                rows += 1
            agent[index], steps[index] = row_of[shortest], score.source_steps
            remembered[index] = score.remembered, score.remembered_in_final
        return cls(info, _Arrays(summaries[:rows], agent, steps, remembered))

    @classmethod
    def read(cls, path: str | os.PathLike[str]) -> "Table":
        """Reads a file that `save` wrote.

        Args:
          path: Of the NumPy archive.

        Returns:
          The table.

        Raises:
          InputError: If the file is missing or is not a table.
        """
        outline, arrays = read_table(path)
        return cls(ExperimentInfo(*outline), _Arrays(*arrays))

    def __len__(self) -> int:
        return len(self._arrays.agent)

    @property
    def agents(self) -> int:
        """How many distinct agents the curricula bring into the final task."""
        return len(self._arrays.summaries)

    def curricula(self) -> Iterable[Curriculum]:
        """Lists the table's curricula.

        Returns:
          Every curriculum, depth first, starting with the empty one.
        """
        return self.info.space.curricula()

    def evaluate(self, curricula: Iterable[Sequence[str]]) -> list[Result]:
        checked = self._checked(curricula)
        pairs = zip(checked, self.scores(checked), strict=True)
        return [
            Result(c, metrics_of(s.summary.copy(), s.source_steps.copy(), self.info))
            for c, s in pairs
        ]

    def values(self, curricula: Iterable[Sequence[str]], metric: Metric) -> list[float]:
        return self.all_values(metric)[list(map(self._index, self._checked(curricula)))].tolist()

    def all_values(self, metric: Metric) -> np.ndarray:
        """Gives the value of every curriculum.

        Args:
          metric: A name, weights by name, or a function of a `Result`.

        Returns:
          [curricula] means over the trials, in the order of `curricula()`. The array is read-only.
        """
        weights = self.weights(metric)
        key: Hashable = tuple(weights.items()) or metric
        if key not in self._means:
            summaries, agent, steps, _ = self._arrays
            parts = []
            for first in range(0, len(self), _CURRICULA_AT_ONCE):
                part = slice(first, first + _CURRICULA_AT_ONCE)
                if weights:
                    rows = metrics_of(summaries[agent[part]], steps[part], self.info)
                    per_trial = mixed(rows, weights)
                else:
                    curricula = map(self.info.space.at, range(len(self))[part])
                    per_trial = self.per_trial(curricula, metric)
                parts.append(mean_over_trials(per_trial))
            self._means[key] = np.concatenate(parts)
            self._means[key].flags.writeable = False
        return self._means[key]

    def best(self, metric: Metric) -> tuple[Curriculum, float]:
        """Finds the optimal curriculum.

        Args:
          metric: A name, weights by name, or a function of a `Result`.

        Returns:
          The curriculum and its value. Among equals, it is the shortest.
        """
        values = self.all_values(metric)
        top = np.fmax.reduce(values)
        tied = map(self.info.space.at, np.flatnonzero(values == top).tolist())
        # Among curricula of one length, this order is that of the tasks.
        return min(tied, key=len, default=()), float(top)

    def all_tie(self, metric: Metric) -> bool:
        """Checks whether a metric tells no curriculum from another.

        Args:
          metric: A name, weights by name, or a function of a `Result`.

        Returns:
          True if there are several curricula, and all have one value.
        """
        values = self.all_values(metric)
        return len(values) > 1 and bool((values == values[0]).all())

    def rank(self, value: float, metric: Metric) -> Rank | None:
        """Says where a value stands among all curricula.

        Args:
          value: A mean under `metric`.
          metric: A name, weights by name, or a function of a `Result`.

        Returns:
          `(rank, tied)`: 1 plus the number of strictly better curricula, and the number of others
          with the same value. It is None for -∞ and NaN.
        """
        if not value > -np.inf:
            return None
        values = self.all_values(metric)
        return Rank(1 + int((values > value).sum()), max(0, int((values == value).sum()) - 1))

    def to_frame(self, *, trials: bool = False) -> "DataFrame":
        """Converts the table for pandas.

        Args:
          trials: Whether each trial gets a row. Otherwise each curriculum has a row of means.

        Returns:
          A data frame with a column for each metric.

        Raises:
          InputError: If the extra `pandas` is not installed.
        """
        summaries, agent, steps, _ = self._arrays
        rows = metrics_of(summaries[agent], steps, self.info)
        curricula = list(self.curricula())
        if trials:
            return results_frame(curricula, rows)
        return curricula_frame(curricula, {name: mean_over_trials(r) for name, r in rows.items()})

    def __repr__(self) -> str:
        info = self.info
        return f"<Table of {info.name!r}: {len(self):,} curricula, {info.trials} trials>"

    def save(self, path: str | os.PathLike[str]) -> None:
        """Writes a NumPy archive that `load_table` reads.

        Args:
          path: The file to write, such as "table.npz".
        """
        write_table(path, dataclasses.astuple(self.info), self._arrays)

    def _index(self, curriculum: Curriculum) -> int:
        if len(curriculum) > self.info.max_length:
            raise InputError(
                f"curriculum: {list(curriculum)} is too long, since this table ends at "
                f"{self.info.max_length} tasks"
            )
        if curriculum not in self._places:
            self._places[curriculum] = self.info.space.index(curriculum)
        return self._places[curriculum]

    def scores(self, curricula: Sequence[Curriculum]) -> list[Score]:
        summaries, agent, steps, remembered = self._arrays
        indices = map(self._index, curricula)
        return [Score(summaries[agent[i]], steps[i], *remembered[i]) for i in indices]

    def remembered(self, names: tuple[str, ...]) -> tuple[str, ...]:
        in_final = bool(names) and names[-1] in self.info.finals
        counts = self._arrays.remembered[self._index(names[:-1] if in_final else names)]
        return names[len(names) - in_final - int(counts[int(in_final)]) :]

    def of_trials(self, trials: Sequence[int]) -> "Table":
        """Selects some of the trials.

        Args:
          trials: Their numbers in this table.

        Returns:
          A table of those trials, numbered from 0.
        """
        summaries, agent, steps, remembered = self._arrays
        arrays = _Arrays(summaries[..., trials], agent, steps[:, trials], remembered)
        other = Table(dataclasses.replace(self.info, trials=len(trials)), arrays)
        other._places = self._places
        return other

    def with_summaries(self, summaries: np.ndarray) -> "Table":
        """Measures the same agents by other settings, which leave no metric out.

        Args:
          summaries: [agents, SUMMARY for each final task, trials], in the order of `distinct`.

        Returns:
          A table with those summaries.
        """
        info = dataclasses.replace(self.info, missing={})
        return Table(info, self._arrays._replace(summaries=summaries))

    def distinct(self) -> np.ndarray:
        """Picks one curriculum for each distinct agent.

        Returns:
          [agents] places in `curricula()`.
        """
        return np.unique(self._arrays.agent, return_index=True)[1]

    def trial_source(self, metric: Metric) -> TrialSource:
        summaries, agent, steps, _ = self._arrays
        info = self.info
        runs_of = functools.lru_cache(2**16)(self.runs)
        # A live search would end the final task once its jumpstart is known.
        jumpstart_steps = set(self.weights(metric)) == {"jumpstart"} and info.jumpstart_steps

        def outcome(request: Request, values: np.ndarray) -> TrialResult:
            curriculum, trial = request
            places = [self._index(curriculum[:length]) for length in range(len(curriculum) + 1)]
            finals = summaries[agent[places[-1]], len(SUMMARY) - 1 :: len(SUMMARY), trial]
            counts = [
                *np.diff(steps[places, trial]),
                *np.minimum(finals, jumpstart_steps or np.inf),
            ]
            return TrialResult(
                float(values[trial]), dict(zip(runs_of(curriculum), map(int, counts), strict=True))
            )

        def run(requests: Sequence[Request]) -> list[TrialResult]:
            return list(map(outcome, requests, self.per_trial([c for c, _ in requests], metric)))

        return TrialSource(run=run, runs_of=runs_of, most=info.trials, usual=min(10, info.trials))

    def costs(self, curriculum: Curriculum) -> Costs:
        summaries, agent, _, _ = self._arrays
        prefixes = [curriculum[:length] for length in range(len(curriculum) + 1)]
        indices = list(map(self._index, prefixes))
        final_steps = summaries[agent[indices[-1]], len(SUMMARY) - 1 :: len(SUMMARY)].sum()
        steps = [*np.diff(self._total_steps[indices]), final_steps]
        runs = map(self.remembered, [*prefixes[1:], (*curriculum, self.info.final)])
        return dict(zip(runs, map(int, steps), strict=True))

    @functools.cached_property
    def _total_steps(self) -> np.ndarray:
        return self._arrays.source_steps.sum(axis=1)
