"""Every curriculum's results, so that a search needs no training."""

import dataclasses
import functools
import json
import os
import zipfile
from collections.abc import Hashable, Iterable, Mapping, Sequence
from typing import NamedTuple

import numpy as np

from jaxcur.errors import InputError
from jaxcur.evaluation.results import SUMMARY, Result, Score, expand, mean_over_trials
from jaxcur.evaluation.scorer import Metric, Outline, Scorer, mixed
from jaxcur.evaluation.store import Store
from jaxcur.experiments.names import PAPER_SIZED, file_or_bundled
from jaxcur.search import space
from jaxcur.search.space import Curriculum

_FORMAT = 1


class Rank(NamedTuple):
    rank: int  # 1 plus the number of strictly better curricula
    tied: int  # The others with the same value.


class _Arrays(NamedTuple):
    """Curricula are in the order of `all_curricula`."""

    summaries: np.ndarray  # [agents, SUMMARY, trials]
    agent: np.ndarray  # [curricula] into `summaries`
    source_steps: np.ndarray  # [curricula, trials]
    kept: np.ndarray  # [curricula, 2] as in `Score`


class Table(Scorer):
    """Answers the same calls as an `Evaluator`. It comes from `exhaust` or `load_table`."""

    def __init__(self, outline: Outline, arrays: _Arrays) -> None:
        self.outline, self._arrays = outline, arrays
        self._means: dict[Hashable, np.ndarray] = {}

    @classmethod
    def _collect(cls, outline: Outline, scores: Iterable[tuple[Curriculum, Score]]) -> "Table":
        """Takes every curriculum once, in any order."""
        count = space.count_curricula(len(outline.sources), outline.max_length)
        # Pages that are never written take no memory, so this costs one row for each agent.
        summaries = np.empty((count, len(SUMMARY), outline.trials))
        agent, row_of = np.zeros(count, np.int32), np.full(count, -1, np.int32)
        steps, kept = np.zeros((count, outline.trials), np.int64), np.zeros((count, 2), np.int16)
        table, rows = cls(outline, _Arrays(summaries, agent, steps, kept)), 0
        for curriculum, score in scores:
            index = table._index(curriculum)
            shortest = table._index(curriculum[len(curriculum) - score.kept_in_final :])
            if row_of[shortest] < 0:
                row_of[shortest], summaries[rows], rows = rows, score.summary, rows + 1
            agent[index], steps[index], kept[index] = (
                row_of[shortest],
                score.source_steps,
                score[2:],
            )
        return cls(outline, _Arrays(summaries[:rows], agent, steps, kept))

    def __len__(self) -> int:
        return len(self._arrays.agent)

    @property
    def agents(self) -> int:
        """How many distinct agents the curricula bring into the final task."""
        return len(self._arrays.summaries)

    def curricula(self) -> Iterable[Curriculum]:
        return space.all_curricula(self.outline.sources, self.outline.max_length)

    def evaluate(self, curricula: Iterable[Sequence[str]]) -> list[Result]:
        checked = self._checked(curricula)
        pairs = zip(checked, self._scores(checked), strict=True)
        return [Result(c, expand(s.summary.copy(), s.source_steps.copy())) for c, s in pairs]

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
                    per_trial = mixed(expand(summaries[agent[part]], steps[part]), weights)
                else:
                    per_trial = self.per_trial(map(self._at, range(len(self))[part]), metric)
                parts.append(mean_over_trials(per_trial))
            self._means[key] = np.concatenate(parts)
            self._means[key].flags.writeable = False
        return self._means[key]

    def best(self, metric: Metric) -> tuple[Curriculum, float]:
        """Returns the optimal curriculum and its value."""
        values = self.all_values(metric)
        top = np.fmax.reduce(values)
        tied = map(self._at, np.flatnonzero(values == top).tolist())
        # Among curricula of one length, this order is that of the tasks.
        return min(tied, key=len, default=()), float(top)

    def rank(self, value: float, metric: Metric) -> Rank | None:
        """Returns where a value stands among all curricula. -∞ and NaN have no rank."""
        if not value > -np.inf:
            return None
        values = self.all_values(metric)
        return Rank(1 + int((values > value).sum()), max(0, int((values == value).sum()) - 1))

    def save(self, path: str | os.PathLike[str]) -> None:
        """Writes a NumPy archive that `load_table` reads."""
        header = json.dumps({"format": _FORMAT, "outline": dataclasses.asdict(self.outline)})
        with open(path, "wb") as file:
            np.savez_compressed(file, header=header, **self._arrays._asdict())

    def _index(self, curriculum: Curriculum) -> int:
        if len(curriculum) > self.outline.max_length:
            raise InputError(f"curriculum: this table ends at {self.outline.max_length} tasks")
        return space.index_of(curriculum, self.outline.sources, self.outline.max_length)

    def _at(self, index: int) -> Curriculum:
        return space.curriculum_at(index, self.outline.sources, self.outline.max_length)

    def _scores(self, curricula: Sequence[Curriculum]) -> list[Score]:
        summaries, agent, steps, kept = self._arrays
        return [Score(summaries[agent[i]], steps[i], *kept[i]) for i in map(self._index, curricula)]

    def _remembered(self, names: tuple[str, ...]) -> tuple[str, ...]:
        in_final = names[-1:] == (self.outline.final,)
        kept = self._arrays.kept[self._index(names[:-1] if in_final else names), int(in_final)]
        return names[len(names) - in_final - int(kept) :]

    def _costs(self, curriculum: Curriculum) -> Mapping[Hashable, int]:
        summaries, agent, _, _ = self._arrays
        prefixes = [curriculum[:length] for length in range(len(curriculum) + 1)]
        indices = list(map(self._index, prefixes))
        steps = [*np.diff(self._total_steps[indices]), summaries[agent[indices[-1]], -1].sum()]
        runs = map(self._remembered, [*prefixes[1:], (*curriculum, self.outline.final)])
        return dict(zip(runs, map(int, steps), strict=True))

    @functools.cached_property
    def _total_steps(self) -> np.ndarray:
        return self._arrays.source_steps.sum(axis=1)


def load_table(source: str | os.PathLike[str], *, experiment: int | None = None) -> Table:
    """Loads a bundled experiment's table by name, a saved table, or an exhaustive store.

    `experiment` is the number of one in a store that holds several.
    """
    path = file_or_bundled(source, "table", PAPER_SIZED, ".npz")
    try:
        archive = np.load(path)
        header = json.loads(str(archive["header"]))
    except (ValueError, KeyError, IndexError, EOFError, OSError, zipfile.BadZipFile):
        return _from_store(Store(path, create=False), experiment)
    with archive:
        if header["format"] > _FORMAT:
            raise InputError(f"{path}: its format {header['format']} needs a newer jaxcur")
        arrays = _Arrays._make(archive[name] for name in _Arrays._fields)
    return Table(Outline.from_json(header["outline"]), arrays)


def _from_store(store: Store, number: int | None) -> Table:
    """Takes the greatest length, and then the most trials, that the store has in full."""
    outlines = store.experiments()
    if number is None and len(outlines) == 1:
        (number,) = outlines
    if number not in outlines:
        listed = [f"{n} ({o.name}, {o.transfer}, seed {o.seed})" for n, o in outlines.items()]
        raise InputError(f"store {store.path}: choose an experiment: {', '.join(listed) or 'none'}")
    outline = outlines[number]
    counts: dict[int, list[int]] = {}
    for curriculum, trials, _ in store.scores(number):
        if trials.start == 0:
            counts.setdefault(len(trials), [0] * (len(outline.sources) + 1))[len(curriculum)] += 1
    complete = [
        (length, trials)
        for trials, by_length in counts.items()
        for length in range(1, len(by_length))
        if sum(by_length[: length + 1]) == space.count_curricula(len(outline.sources), length)
    ]
    if not complete:
        raise InputError(f"store {store.path}: it lacks curricula; fill it with `jaxcur exhaust`")
    length, count = max(complete)
    scores = ((c, s) for c, t, s in store.scores(number) if t == range(count) and len(c) <= length)
    return Table._collect(dataclasses.replace(outline, max_length=length, trials=count), scores)
