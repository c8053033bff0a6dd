"""The paper's measurements for one experiment."""

import dataclasses
import functools
import time
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from jaxcur.evaluation.evaluator import Evaluator
from jaxcur.evaluation.exhaustive import exhaust
from jaxcur.evaluation.held_out import HeldOut, fresh, held_out
from jaxcur.evaluation.results import Result
from jaxcur.evaluation.table import Rank, Table
from jaxcur.experiments.experiment import Experiment
from jaxcur.search.algorithms import PAPER
from jaxcur.search.paper import parallel_search
from jaxcur.search.space import Curriculum, Evaluate

METRIC_LABELS = {
    "jumpstart": "Jumpstart",
    "regret": "Regret",
    "time_to_threshold": "Time to threshold",
    "max_return": "Max-return",
}
COLUMNS = ("Opt", "Greedy", "Depth", "Parallel", "C0")
WIDTHS = range(1, 101)


class Choice(NamedTuple):
    curriculum: Curriculum
    value: float
    rank: Rank | None
    held_out: HeldOut
    fresh_result: Result


@dataclasses.dataclass(frozen=True)
class Study:
    experiment: Experiment
    table: Table
    choices: dict[str, dict[str, Choice]]  # By metric, and then by one of COLUMNS.
    random: dict[str, float]  # Each metric's mean over all curricula that have a value.
    width_ranks: dict[str, list[float]]  # The parallel search's rank at each of WIDTHS.
    steps: int
    seconds: float

    @property
    def diverged(self) -> int:
        return int(np.isnan(self.table.all_values("jumpstart")).sum())


def run_study(evaluator: Evaluator, held_out_trials: int) -> Study:
    started = time.perf_counter()
    table = exhaust(evaluator)
    evaluator.progress = None
    space = table.outline.sources, table.outline.max_length
    choices, random, width_ranks = {}, {}, {}
    for metric in (name for name in METRIC_LABELS if name not in table.outline.missing):
        evaluate = _lookup(table, metric)
        searches: list[Callable[..., Curriculum]] = list(PAPER.values())
        picks = [table.best(metric)[0], *(search(evaluate, *space) for search in searches), ()]
        results = fresh(evaluator, held_out_trials).evaluate(picks)
        choices[metric] = {
            column: Choice(
                pick,
                value,
                table.rank(value, metric),
                held_out(evaluator, pick, metric, held_out_trials),
                result,
            )
            for column, pick, value, result in zip(
                COLUMNS, picks, evaluate(picks), results, strict=True
            )
        }
        values = table.all_values(metric)
        valued = values[~np.isnan(values)]
        random[metric] = float(valued.mean()) if valued.size else np.nan
        if metric in ("jumpstart", "regret"):
            found = evaluate([parallel_search(evaluate, *space, width) for width in WIDTHS])
            ranks = [table.rank(value, metric) for value in found]
            width_ranks[metric] = [rank.rank if rank else np.nan for rank in ranks]
    seconds = time.perf_counter() - started
    return Study(
        evaluator.experiment, table, choices, random, width_ranks, evaluator.steps, seconds
    )


def _lookup(table: Table, metric: str) -> Evaluate:
    """A hundred searches ask for much the same curricula."""
    value = functools.cache(lambda curriculum: table.values([curriculum], metric)[0])
    return lambda curricula: list(map(value, curricula))


def transfer_gains(
    experiment: Experiment, evaluator_for: Callable[[Experiment], Evaluator]
) -> np.ndarray:
    """Returns [source, task]: the share of a task's regret that one source task removes.

    It is NaN where nothing is carried. Without a known optimum, the best episode stands in for it.
    """
    gains = np.full((len(experiment.sources), len(experiment.tasks)), np.nan)
    learner = experiment.active_learner
    for column, task in enumerate(experiment.tasks):
        helpers = {
            row: (name,)
            for row, name in enumerate(experiment.sources)
            if name != task.name and learner.remembered((name, task.name))[0] == name
        }
        if helpers:
            # The metrics' settings suit the real final task alone.
            variant = experiment.replace(final=task.name, max_length=1, metrics={}, learner=learner)
            results = evaluator_for(variant).evaluate([(), *helpers.values()])
            returns = np.array([result.returns for result in results], float)
            best = returns.max() if task.optimal_return is None else task.optimal_return
            alone, *helped = best - returns.mean(axis=(1, 2))
            gains[list(helpers), column] = (alone - np.array(helped)) / (alone or 1)
    return gains
