"""Every curriculum's results, so that a search needs no training."""

import dataclasses
import functools
import os
from collections.abc import Hashable, Iterable, Sequence
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from jaxcur.errors import InputError
from jaxcur.search.algorithms.problem import Costs, Request, TrialResult, TrialSource
from jaxcur.search.results.experiment_info import ExperimentInfo
from jaxcur.search.results.frames import curricula_frame, results_frame
from jaxcur.search.results.result import SUMMARY, Result, Score, expand
from jaxcur.search.results.scorer import Metric, Scorer, mixed
from jaxcur.search.stage import Curriculum
from jaxcur.stats import mean_over_trials
from jaxcur.storage.search_files import read_table, write_table

if TYPE_CHECKING:
    from pandas import DataFrame


class Rank(NamedTuple):
    rank: int  # 1 plus the number of strictly better curricula
    tied: int  # The others with the same value.


class _Arrays(NamedTuple):
    """Curricula are in the order of `Space.curricula`."""

    summaries: np.ndarray  # [agents, SUMMARY, trials]
    agent: np.ndarray  # [curricula] into `summaries`
    source_steps: np.ndarray  # [curricula, trials]
    remembered: np.ndarray  # [curricula, 2] as in `Score`


class Table(Scorer):
    """Answers the same calls as an `Evaluator`. It comes from `exhaust` or `load_table`."""

    def __init__(self, info: ExperimentInfo, arrays: _Arrays) -> None:
        self.info, self._arrays = info, arrays
        self._places: dict[Curriculum, int] = {}  # Searches ask for the same ones many times.
        self._means: dict[Hashable, np.ndarray] = {}

    @classmethod
    def collect(cls, info: ExperimentInfo, scores: Iterable[tuple[Curriculum, Score]]) -> "Table":
        """Takes every curriculum once, in any order."""
        count = info.space.size
        # Pages that are never written take no memory, so this costs one row for each agent.
        summaries = np.empty((count, len(SUMMARY) * len(info.finals), info.trials))
        agent, row_of = np.zeros(count, np.int32), np.full(count, -1, np.int32)
        steps = np.zeros((count, info.trials), np.int64)
        remembered, rows = np.zeros((count, 2), np.int16), 0
        for curriculum, score in scores:
            index = info.space.index(curriculum)
            shaping = curriculum[len(curriculum) - score.remembered_in_final :]
            shortest = index if shaping == curriculum else info.space.index(shaping)
            if row_of[shortest] < 0:
                row_of[shortest], summaries[rows], rows = rows, score.summary, rows + 1
            agent[index], steps[index] = row_of[shortest], score.source_steps
            remembered[index] = score.remembered, score.remembered_in_final
        return cls(info, _Arrays(summaries[:rows], agent, steps, remembered))

    @classmethod
    def read(cls, path: str | os.PathLike[str]) -> "Table":
        """Reads what `save` wrote."""
        outline, arrays = read_table(path)
        return cls(ExperimentInfo(*outline), _Arrays(*arrays))

    def __len__(self) -> int:
        return len(self._arrays.agent)

    @property
    def agents(self) -> int:
        """How many distinct agents the curricula bring into the final task."""
        return len(self._arrays.summaries)

    def curricula(self) -> Iterable[Curriculum]:
        return self.info.space.curricula()

    def evaluate(self, curricula: Iterable[Sequence[str]]) -> list[Result]:
        checked = self._checked(curricula)
        pairs = zip(checked, self.scores(checked), strict=True)
        return [
            Result(c, expand(s.summary.copy(), s.source_steps.copy(), self.info)) for c, s in pairs
        ]

    def values(self, curricula: Iterable[Sequence[str]], metric: Metric) -> list[float]:
        return self.all_values(metric)[list(map(self._index, self._checked(curricula)))].tolist()

    def all_values(self, metric: Metric) -> np.ndarray:
        """Returns the value of each of `curricula()`."""
        weights = self.weights(metric)
        key: Hashable = tuple(weights.items()) or metric
        if key not in self._means:
            summaries, agent, steps, _ = self._arrays
            parts = []
            for part in (slice(first, first + 4096) for first in range(0, len(self), 4096)):
                if weights:
                    per_trial = mixed(
                        expand(summaries[agent[part]], steps[part], self.info), weights
                    )
                else:
                    per_trial = self.per_trial(
                        map(self.info.space.at, range(len(self))[part]), metric
                    )
                parts.append(mean_over_trials(per_trial))
            self._means[key] = np.concatenate(parts)
            self._means[key].flags.writeable = False
        return self._means[key]

    def best(self, metric: Metric) -> tuple[Curriculum, float]:
        """Returns the optimal curriculum and its value."""
        values = self.all_values(metric)
        top = np.fmax.reduce(values)
        tied = map(self.info.space.at, np.flatnonzero(values == top).tolist())
        # Among curricula of one length, this order is that of the tasks.
        return min(tied, key=len, default=()), float(top)

    def all_tie(self, metric: Metric) -> bool:
        """Whether the metric tells no curriculum from another."""
        values = self.all_values(metric)
        return len(values) > 1 and bool((values == values[0]).all())

    def rank(self, value: float, metric: Metric) -> Rank | None:
        """Returns where a value stands among all curricula. -∞ and NaN have no rank."""
        if not value > -np.inf:
            return None
        values = self.all_values(metric)
        return Rank(1 + int((values > value).sum()), max(0, int((values == value).sum()) - 1))

    def to_frame(self, *, trials: bool = False) -> "DataFrame":
        """Returns a row of means for each curriculum, or a row for each of its `trials`."""
        summaries, agent, steps, _ = self._arrays
        rows, curricula = expand(summaries[agent], steps, self.info), list(self.curricula())
        if trials:
            return results_frame(curricula, rows)
        return curricula_frame(curricula, {name: mean_over_trials(r) for name, r in rows.items()})

    def __repr__(self) -> str:
        info = self.info
        return f"<Table of {info.name!r}: {len(self):,} curricula, {info.trials} trials>"

    def save(self, path: str | os.PathLike[str]) -> None:
        """Writes a NumPy archive that `load_table` reads."""
        write_table(path, dataclasses.astuple(self.info), self._arrays)

    def _index(self, curriculum: Curriculum) -> int:
        if len(curriculum) > self.info.max_length:
            raise InputError(f"curriculum: this table ends at {self.info.max_length} tasks")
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
        """Returns a table of some of this one's trials, numbered from 0."""
        summaries, agent, steps, remembered = self._arrays
        arrays = _Arrays(summaries[..., trials], agent, steps[:, trials], remembered)
        other = Table(dataclasses.replace(self.info, trials=len(trials)), arrays)
        other._places = self._places
        return other

    def with_summaries(self, summaries: np.ndarray) -> "Table":
        """Returns the table of the same agents, measured by settings that leave no metric out.

        Args:
          summaries: [agents, SUMMARY for each final task, trials], in the order of `distinct`.
        """
        info = dataclasses.replace(self.info, missing={})
        return Table(info, self._arrays._replace(summaries=summaries))

    def distinct(self) -> np.ndarray:
        """Returns the place in `curricula()` of one curriculum for each agent."""
        return np.unique(self._arrays.agent, return_index=True)[1]

    def trial_source(self, metric: Metric) -> TrialSource:
        summaries, agent, steps, _ = self._arrays
        info, runs_of = self.info, functools.lru_cache(2**16)(self.runs)
        # A live search would end the final task once its jumpstart is known.
        brief = set(self.weights(metric)) == {"jumpstart"} and info.jumpstart_steps

        def outcome(request: Request, values: np.ndarray) -> TrialResult:
            curriculum, trial = request
            places = [self._index(curriculum[:length]) for length in range(len(curriculum) + 1)]
            finals = summaries[agent[places[-1]], len(SUMMARY) - 1 :: len(SUMMARY), trial]
            counts = [*np.diff(steps[places, trial]), *np.minimum(finals, brief or np.inf)]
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
