"""Some curricula on some trials: the runs that they need, and their results from those runs."""

import functools
import itertools
from collections.abc import Callable, Sequence

import numpy as np

from jaxcur import limits
from jaxcur.envs.protocol import Domain
from jaxcur.errors import warn
from jaxcur.learners.curves import Curve, Numbers
from jaxcur.search.execution.caches import ResultCache
from jaxcur.search.metrics import metrics_of
from jaxcur.search.planning import EPISODES_WITH_CHANCE, Planner
from jaxcur.search.results.scorer import Result, Score, StageResult
from jaxcur.search.space import Curriculum, Cutoff, Run, Stages
from jaxcur.search.store import Block, cover
from jaxcur.tasks.target import reaches

_FEWEST_PHASES = 20  # Fewer evaluations after the first success do not show luck.


class RunsOf:
    """Turns a curriculum's names into the run of each stage, and then of each final task."""

    def __init__(self, planner: Planner) -> None:
        self._planner = planner
        self._last_run = functools.lru_cache(2**12)(self._parse)

    def _parse(self, names: tuple[str, ...]) -> Stages:
        return self._planner.remembered_stages(self._planner.stages(names))

    def __call__(self, curriculum: Curriculum, cutoff: Cutoff = "all") -> list[Stages]:
        sources = [self._last_run(curriculum[: length + 1]) for length in range(len(curriculum))]
        finals = [self._last_run((*curriculum, final)) for final in self._planner.experiment.finals]
        if cutoff != "all":
            finals = [(*run[:-1], run[-1]._replace(cutoff=cutoff)) for run in finals]
        return sources + finals

    def last_only(self, names: tuple[str, ...], cutoff: Cutoff = "all") -> list[Stages]:
        """Returns the run of the last of these stages, with no final task after it."""
        return [self._last_run(names)]


class Batch:
    """The runs that some curricula need on some trials.

    A batch starts with the results that are cached. The caller trains the runs that are `missing`,
    hands each to `add`, and then reads the `scores` or the `results`.
    """

    def __init__(
        self,
        planner: Planner,
        cache: ResultCache,
        runs_of: Callable[[Curriculum, Cutoff], list[Stages]],
        curricula: Sequence[Curriculum],
        trials: range,
        *,
        cutoff: Cutoff = "all",
        curves: bool,
    ) -> None:
        amount = len(curricula) * len(trials)
        limits.enforce(
            amount, limits.CURRICULUM_TRIALS, "curricula times trials", "ask for fewer at once"
        )
        for stage in set().union(*curricula):
            planner.plan(stage)  # The learner may refuse it.
        self._planner = planner
        self._cache = cache
        self._cutoff = cutoff
        self.curricula = curricula
        self.trials = trials
        self.curves = curves
        self._runs = {curriculum: runs_of(curriculum, cutoff) for curriculum in curricula}
        needed = dict.fromkeys(itertools.chain.from_iterable(self._runs.values()))
        self._found = cache.blocks(needed, trials, curves=curves)

    def missing(self) -> list[Run]:
        """Returns the runs, or the ranges of their trials, that are still to be trained."""
        found = self._found.items()
        return [
            Run(gap, stages) for stages, blocks in found for gap in cover(blocks, self.trials)[1]
        ]

    def add(self, run: Run, block: Block) -> None:
        self._found[run.stages].append(block if self.curves else block._replace(curve=None))

    @functools.cached_property
    def _blocks(self) -> dict[Stages, list[Block]]:
        """Each run's results, in the order of the trials."""
        return {stages: cover(blocks, self.trials)[0] for stages, blocks in self._found.items()}

    def scores(self) -> list[Score]:
        """Returns each curriculum's score, and records it if the final task was trained whole."""
        joined = {s: _joined([b.summary for b in parts], 1) for s, parts in self._blocks.items()}
        scores = []
        for curriculum in self.curricula:
            runs = self._runs[curriculum]
            sources, finals = runs[: len(curriculum)], runs[len(curriculum) :]
            steps = sum((joined[source][0] for source in sources), np.zeros(len(self.trials)))
            remembered = len(sources[-1]) if sources else 0, max(map(len, finals)) - 1
            scores.append(Score(_joined([joined[run] for run in finals], 0), steps, *remembered))
        if self._cutoff == "all":
            self._cache.record(self.trials, dict(zip(self.curricula, scores, strict=True)))
        return scores

    def results(self) -> list[Result]:
        """Returns each curriculum's result, with the curves of all its stages."""
        stage_result = functools.cache(self._stage_result)
        results = []
        for curriculum, score in zip(self.curricula, self.scores(), strict=True):
            stages = tuple(map(stage_result, self._runs[curriculum]))
            per_trial = metrics_of(score.summary, score.source_steps, self._planner.info)
            returns, actions, evaluations = mean_curves([s[3:] for s in stages[len(curriculum) :]])
            results.append(Result(curriculum, per_trial, returns, actions, evaluations, stages))
        return results

    def last_stages(self) -> list[StageResult]:
        """Returns the curves of each curriculum's last run."""
        return [self._stage_result(self._runs[curriculum][-1]) for curriculum in self.curricula]

    def _stage_result(self, stages: Stages) -> StageResult:
        blocks, until = self._blocks[stages], self._planner.plan(stages[-1]).until
        curves = [curve for block in blocks if (curve := block.unpacked())]
        whole = join_curves(curves) if len(curves) == len(blocks) else Curve(None, None)
        steps = np.concatenate([block.summary[-1] for block in blocks]).astype(np.int64)
        promoted = (
            np.zeros(len(steps), bool) if until is None else reaches(whole.returns[:, -1], until)
        )
        return StageResult(stages[-1].name, steps, promoted, *whole[:3])


def _joined(arrays: Sequence[np.ndarray], axis: int) -> np.ndarray:
    return np.concatenate(arrays, axis) if len(arrays) > 1 else arrays[0]


def join_curves(curves: Sequence[Curve]) -> Curve:
    """Puts the trials of several curves in one."""
    fields = zip(*curves, strict=True)
    return Curve(*(np.concatenate(parts) if np.ndim(parts[0]) else parts[0] for parts in fields))


def mean_curves(curves: Sequence[Sequence[Numbers]]) -> list[Numbers]:
    """Averages each field over several tasks. It is None if their lengths differ."""
    if len(curves) == 1:
        return list(curves[0])
    fields = zip(*curves, strict=True)
    return [
        np.mean(parts, axis=0)
        if len(set(map(np.shape, parts))) == 1 and np.ndim(parts[0])
        else None
        for parts in fields
    ]


def warn_of_lucky_phases(planner: Planner, results: Sequence[Result]) -> None:
    """Warns where an evaluation has so few episodes that luck passes the threshold.

    An agent that has really reached the threshold passes most of its later evaluations too.
    """
    for index, name in enumerate(planner.experiment.finals):
        plan = planner.plan(name)
        threshold = planner.experiment.goals_by_final[name].threshold
        evaluation = plan.final_evaluation or plan.evaluation
        if not evaluation or evaluation.episodes >= EPISODES_WITH_CHANCE:
            continue
        task = plan.tasks[0]
        if not (isinstance(task.domain, Domain) and task.may_have_chance):
            continue
        curves = (result.stages[len(result.curriculum) + index].evaluations for result in results)
        for passed in (reaches(curve, threshold) for curve in curves if curve is not None):
            later = passed[:, 1:][np.maximum.accumulate(passed, axis=1)[:, :-1]]
            if later.size >= _FEWEST_PHASES and later.mean() < 0.5:
                return warn(
                    f"task {name!r}: after first reaching the threshold of {threshold:g}, trials "
                    "pass fewer than half of their evaluations, so luck may decide who reaches "
                    "it, and max_return; raise evaluation_episodes under [metrics] from "
                    f"{evaluation.episodes}"
                )
