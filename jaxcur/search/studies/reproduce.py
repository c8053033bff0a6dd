"""Reproduces the paper's tables and figures, for its kind of experiment or any other."""

import contextlib
import functools
import os
import time
from collections.abc import Callable, Iterable
from typing import TYPE_CHECKING, Annotated

import numpy as np
from pydantic import Field

from jaxcur import limits
from jaxcur.errors import InputError, located
from jaxcur.experiments.experiment import Experiment
from jaxcur.experiments.loading import Source
from jaxcur.experiments.names import PAPER_SIZED
from jaxcur.files import output_folder
from jaxcur.search.algorithms.names import PAPER
from jaxcur.search.algorithms.paper import parallel_search
from jaxcur.search.algorithms.problem import Evaluate
from jaxcur.search.execution.evaluator import Evaluator, OnProgress
from jaxcur.search.experiment import for_search
from jaxcur.search.report.reproduction import write_reproduction
from jaxcur.search.report.study import COLUMNS, METRIC_LABELS, WIDTHS, ChosenCurriculum, Study
from jaxcur.search.results.table import Table
from jaxcur.search.stage import Curriculum
from jaxcur.search.studies.exhaust import check_size, exhaust
from jaxcur.search.studies.held_out import default_trials, held_out, on_held_out_trials
from jaxcur.search.studies.transfer import transfer_gains
from jaxcur.validation import Integer, checked

if TYPE_CHECKING:
    from distributed import Client


@checked
def reproduce(
    experiments: Iterable[Source] | Source = PAPER_SIZED,
    *,
    out: str | os.PathLike[str],
    held_out_trials: Annotated[Integer, Field(ge=2)] | None = None,
    store: str | os.PathLike[str] | None = None,
    workers: int | None = None,
    client: "Client | None" = None,
    progress: OnProgress | bool | None = None,
    agent_megabytes: int = limits.STORED_AGENT_MEGABYTES,
) -> list[Study]:
    """Evaluates every curriculum, and writes tables, figures and report.html into `out`.

    The last five arguments are those of `Evaluator`.
    """
    started = time.perf_counter()
    if isinstance(experiments, Experiment | str | os.PathLike):
        experiments = [experiments]
    loaded = list(map(for_search, experiments))
    if not loaded:
        raise InputError("there is no experiment to reproduce")
    for experiment in loaded:
        with located(experiment.name):
            check_size(experiment.info)
            experiment.check_trials(held_out_trials or default_trials(experiment))
    evaluator_for = functools.partial(
        Evaluator, workers=workers, client=client, agent_megabytes=agent_megabytes
    )
    with contextlib.ExitStack() as stack:
        evaluators = [
            stack.enter_context(evaluator_for(each, store=store, progress=progress))
            for each in loaded
        ]
        folder, studies = output_folder(out), []
        for evaluator in evaluators:
            with evaluator:  # Frees its agents before the next one starts.
                trials = held_out_trials or default_trials(evaluator.experiment)
                studies.append(run_study(evaluator, trials))
    gains = list(map(transfer_gains, evaluators))
    write_reproduction(folder, studies, gains, started)
    return studies


def run_study(evaluator: Evaluator, held_out_trials: int) -> Study:
    started = time.perf_counter()
    table = exhaust(evaluator)
    evaluator.progress = None
    metrics = [name for name in METRIC_LABELS if name not in table.info.missing]
    return Study(
        experiment=evaluator.experiment,
        table=table,
        choices={name: _choices(evaluator, table, name, held_out_trials) for name in metrics},
        random={name: _mean_value(table, name) for name in metrics},
        width_ranks={n: _width_ranks(table, n) for n in metrics if n in ("jumpstart", "regret")},
        steps=evaluator.steps,
        seconds=time.perf_counter() - started,
    )


def _choices(
    evaluator: Evaluator, table: Table, metric: str, trials: int
) -> dict[str, ChosenCurriculum]:
    evaluate, space = _lookup(table, metric), table.info.space
    searches: list[Callable[..., Curriculum]] = list(PAPER.values())
    found = [search(evaluate, space, space.max_length) for search in searches]
    picks = [table.best(metric)[0], *found, ()]
    results = on_held_out_trials(evaluator, trials).evaluate(picks)
    return {
        column: ChosenCurriculum(
            curriculum=result.curriculum,
            value=value,
            rank=table.rank(value, metric),
            held_out=held_out(evaluator, result.curriculum, metric, trials),
            held_out_result=result,
        )
        for column, value, result in zip(COLUMNS, evaluate(picks), results, strict=True)
    }


def _mean_value(table: Table, metric: str) -> float:
    values = table.all_values(metric)
    valued = values[~np.isnan(values)]
    return float(valued.mean()) if valued.size else np.nan


def _width_ranks(table: Table, metric: str) -> list[float]:
    evaluate, space = _lookup(table, metric), table.info.space
    found = [parallel_search(evaluate, space, space.max_length, width) for width in WIDTHS]
    ranks = [table.rank(value, metric) for value in evaluate(found)]
    return [rank.rank if rank else np.nan for rank in ranks]


def _lookup(table: Table, metric: str) -> Evaluate:
    """A hundred searches ask for much the same curricula."""
    value = functools.cache(lambda curriculum: table.values([curriculum], metric)[0])
    return lambda curricula: list(map(value, curricula))
