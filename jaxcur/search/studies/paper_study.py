"""Reproduces the paper's tables and figures, for its kind of experiment or any other."""

import contextlib
import functools
import itertools
import os
import time
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import TYPE_CHECKING, Annotated

import numpy as np
from pydantic import Field

from jaxcur import limits
from jaxcur.errors import InputError, located
from jaxcur.experiments.experiment import Experiment
from jaxcur.experiments.loading import Source, experiment_of
from jaxcur.experiments.names import PAPER_SIZED
from jaxcur.files import output_folder
from jaxcur.search.algorithms.paper import depth_search, greedy_search, parallel_search
from jaxcur.search.algorithms.problem import Evaluate
from jaxcur.search.execution.evaluator import Evaluator, OnProgress
from jaxcur.search.planning import Planner
from jaxcur.search.report.reproduction import write_reproduction
from jaxcur.search.report.text_tables import (
    COLUMNS,
    METRIC_LABELS,
    WIDTHS,
    ChosenCurriculum,
    RunDefault,
    Study,
)
from jaxcur.search.results.held_out_scores import HeldOut
from jaxcur.search.results.lookup_table import Table
from jaxcur.search.results.scorer import Result
from jaxcur.search.space import Curriculum
from jaxcur.search.studies.exhaustive import (
    check_size,
    device_to_exhaust,
    evaluate_with_defaults,
    exhaust_with_defaults,
)
from jaxcur.search.studies.held_out import against_none, default_trials, on_held_out_trials
from jaxcur.search.studies.transfer_effects import transfer_gains
from jaxcur.validation import Integer, checked
from jaxcur.xla.device import DeviceChoice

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
    device: str | DeviceChoice = "auto",
    progress: OnProgress | bool | None = None,
    agent_megabytes: int = limits.STORED_AGENT_MEGABYTES,
) -> list[Study]:
    """Evaluates every curriculum, and writes tables, figures and report.html into `out`.

    A threshold or a scale of regret that an experiment lacks is taken from its runs, and is listed
    in its study's `defaults`.

    Args:
      experiments: Experiments, or their names or paths. By default, the four of the paper's sizes.
      out: The folder to write into.
      held_out_trials: How many new trials score each choice. By default 100, or fewer for a deep
        learner.
      store: A SQLite file that keeps results between runs.
      workers: How many cores to use. By default all.
      client: A `distributed.Client`, to train on its cluster instead.
      device: "cpu" or "gpu". "auto" chooses for each experiment, by the number of its curricula.
      progress: True for a bar, or a function to call with each further number of curricula done.
      agent_megabytes: The most that the store spends on the agents of expensive stages.

    Returns:
      A `Study` of each experiment, with its `table` and each search's `choices` by metric.

    Raises:
      InputError: If an experiment has too many curricula, or `out` cannot be written.
    """
    started = time.perf_counter()
    if isinstance(experiments, Experiment | str | os.PathLike):
        experiments = [experiments]
    loaded = list(map(experiment_of, experiments))
    if not loaded:
        raise InputError("there is no experiment to reproduce")
    for experiment in loaded:
        with located(experiment.name):
            check_size(Planner(experiment).info)
            experiment.check_trials(held_out_trials or default_trials(experiment))
    evaluator_for = functools.partial(
        Evaluator,
        store=store,
        workers=workers,
        client=client,
        progress=progress,
        agent_megabytes=agent_megabytes,
    )
    with contextlib.ExitStack() as stack:
        evaluators = [
            stack.enter_context(
                evaluator_for(experiment, device=device_to_exhaust(experiment, device))
            )
            for experiment in loaded
        ]
        folder = output_folder(out)
        studies = []
        for evaluator in evaluators:
            with evaluator:  # Frees its agents before the next one starts.
                trials = held_out_trials or default_trials(evaluator.experiment)
                studies.append(run_study(evaluator, trials))
    gains = [transfer_gains(evaluator.quiet()) for evaluator in evaluators]
    write_reproduction(folder, studies, gains, started)
    return studies


def run_study(evaluator: Evaluator, held_out_trials: int) -> Study:
    """Ranks each search's choice for each metric, and scores the choices on held-out trials.

    Args:
      evaluator: Of the experiment. Settings that its metrics lack are taken from its runs.
      held_out_trials: How many new trials score the choices. All choices train in one batch.

    Returns:
      All that the tables and figures show of the experiment.
    """
    started = time.perf_counter()
    table, defaults = exhaust_with_defaults(evaluator)
    picks = {metric: _picks(table, metric) for metric in METRIC_LABELS}
    curricula = list(dict.fromkeys(itertools.chain.from_iterable(picks.values())))
    on_new_trials = on_held_out_trials(evaluator.quiet(), held_out_trials)
    results = evaluate_with_defaults(on_new_trials, curricula, defaults)
    held_out = dict(zip(curricula, results, strict=True))
    return Study(
        experiment=evaluator.experiment,
        table=table,
        choices={
            metric: _choices(evaluator.planner, table, metric, picks[metric], held_out, defaults)
            for metric in picks
        },
        random={metric: _mean_value(table, metric) for metric in picks},
        width_ranks={metric: _width_ranks(table, metric) for metric in ("jumpstart", "regret")},
        steps=evaluator.steps,
        device=evaluator.device,
        seconds=time.perf_counter() - started,
        defaults=defaults,
    )


def _picks(table: Table, metric: str) -> list[Curriculum]:
    """Returns the curriculum of each of COLUMNS."""
    evaluate = _lookup(table, metric)
    space = table.info.space
    searches: list[Callable[..., Curriculum]] = [greedy_search, depth_search, parallel_search]
    found = [search(evaluate, space, space.max_length) for search in searches]
    return [table.best(metric)[0], *found, ()]


def _choices(
    planner: Planner,
    table: Table,
    metric: str,
    picks: Sequence[Curriculum],
    held_out: Mapping[Curriculum, Result],
    defaults: Sequence[RunDefault],
) -> dict[str, ChosenCurriculum]:
    # Among so many trials one miss is likely, and it would make the mean time -∞.
    scored_by = "censored_time_to_threshold" if metric == "time_to_threshold" else metric

    def scored(pick: Curriculum) -> HeldOut:
        values = np.array([held_out[curriculum].per_trial[scored_by] for curriculum in (pick, ())])
        return against_none(planner, pick, {scored_by: 1}, values, defaults)

    return {
        column: ChosenCurriculum(
            curriculum=pick,
            value=value,
            rank=table.rank(value, metric),
            held_out=scored(pick),
            held_out_result=held_out[pick],
        )
        for column, pick, value in zip(COLUMNS, picks, table.values(picks, metric), strict=True)
    }


def _mean_value(table: Table, metric: str) -> float:
    values = table.all_values(metric)
    valued = values[~np.isnan(values)]
    return float(valued.mean()) if valued.size else np.nan


def _width_ranks(table: Table, metric: str) -> list[float]:
    evaluate = _lookup(table, metric)
    space = table.info.space
    found = [parallel_search(evaluate, space, space.max_length, width) for width in WIDTHS]
    ranks = [table.rank(value, metric) for value in evaluate(found)]
    return [rank.rank if rank else np.nan for rank in ranks]


def _lookup(table: Table, metric: str) -> Evaluate:
    """A hundred searches ask for much the same curricula."""
    value = functools.cache(lambda curriculum: table.values([curriculum], metric)[0])
    return lambda curricula: list(map(value, curricula))
