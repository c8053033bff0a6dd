"""Reproduces the paper's tables and figures, for its kind of experiment or any other."""

import functools
import json
import os
import time
from collections.abc import Callable, Iterable, Sequence
from pathlib import Path
from typing import Any

import jinja2

from jaxcur.errors import InputError, located
from jaxcur.evaluation.evaluator import Evaluator
from jaxcur.evaluation.exhaustive import check_size
from jaxcur.evaluation.finding import HELD_OUT_TRIALS
from jaxcur.experiments.experiment import Experiment
from jaxcur.experiments.files import as_experiment
from jaxcur.experiments.names import PAPER_SIZED
from jaxcur.report import figures, style, tables
from jaxcur.report.maps import map_figure
from jaxcur.report.output import output_folder, writing
from jaxcur.report.provenance import environment
from jaxcur.report.study import Study, run_study, transfer_gains
from jaxcur.validation import require_count

_CAPTIONS = {
    "figure1-maps": "Figure 1. The final task of each experiment.",
    "figure2-width-jumpstart": "Figure 2. Rank against beam width, for jumpstart.",
    "figure3-width-regret": "Figure 3. Rank against beam width, for regret.",
    "figure4-learning-curves": "Figure 4. Learning curves on fresh trials, with 95% bands. "
    "Searches that choose the same curriculum share a line.",
    "figure5-jumpstart": "Figure 5. Jumpstart on fresh trials, of the curricula chosen for it.",
}


def reproduce(
    experiments: Iterable[Experiment | str | os.PathLike[str]] = PAPER_SIZED,
    *,
    out: str | os.PathLike[str],
    held_out_trials: int = HELD_OUT_TRIALS,
    store: str | os.PathLike[str] | None = None,
    workers: int | None = None,
    client: Any = None,
    progress: Callable[[float], object] | None = None,
) -> list[Study]:
    """Evaluates every curriculum, and writes tables, figures and report.html into `out`.

    The last four arguments are those of `Evaluator`.
    """
    started = time.perf_counter()
    require_count("held_out_trials", held_out_trials, 2)
    alone = isinstance(experiments, Experiment | str | os.PathLike)
    loaded = list(map(as_experiment, [experiments] if alone else experiments))  # type: ignore
    if not loaded:
        raise InputError("there is no experiment to reproduce")
    evaluator_for = functools.partial(Evaluator, workers=workers, client=client)
    evaluators = [evaluator_for(each, store=store, progress=progress) for each in loaded]
    for evaluator in evaluators:
        with located(evaluator.outline.name):
            check_size(evaluator.outline)
            evaluator.experiment.check_trials(held_out_trials)
    folder = output_folder(out)

    studies = [run_study(evaluators.pop(0), held_out_trials) for _ in loaded]
    gains = [transfer_gains(experiment, evaluator_for) for experiment in loaded]
    finals = [(each.name, each.by_name[each.final]) for each in loaded]
    drawn = [
        map_figure(finals, columns=4),
        figures.width_figure(studies, "jumpstart"),
        figures.width_figure(studies, "regret"),
        figures.curve_figure(studies),
        figures.jumpstart_figure(studies),
    ]
    with writing(folder):
        tables.write_tables(studies, folder)
        for name, figure in zip(_CAPTIONS, drawn, strict=True):
            style.save(figure, folder, name)
        record = {
            "environment": environment(),
            "experiments": list(map(_settings, studies)),
            "seconds": round(time.perf_counter() - started, 1),
        }
        (folder / "run.json").write_text(json.dumps(record, indent=2) + "\n", encoding="utf-8")
        _write_page(folder, studies, gains, drawn, record)
    return studies


def _settings(study: Study) -> dict[str, Any]:
    experiment, learner = study.experiment, study.experiment.active_learner
    custom = {"learner": type(getattr(learner, "learner", learner)).__name__}
    return {
        "name": experiment.name,
        "final": experiment.final,
        "seed": experiment.seed,
        "trials": experiment.trials,
        "max_length": experiment.longest,
        "transfer": study.table.outline.transfer,
        "agent": custom
        if experiment.learner
        else experiment.agent.model_dump(by_alias=True, exclude_none=True),
        "metrics": experiment.metrics.model_dump(exclude_none=True),
        "curricula": len(study.table),
        "agents": study.table.agents,
        "steps": study.steps,
        "seconds": round(study.seconds, 1),
    }


def _write_page(
    folder: Path, studies: Sequence[Study], gains: Sequence[Any], drawn: Sequence[Any], record: Any
) -> None:
    def section(study: Study, gain: Any) -> dict[str, Any]:
        experiment = study.experiment
        titled = [(f"{task.name} ({task.episodes} episodes)", task) for task in experiment.tasks]
        return {
            "name": experiment.name,
            "fresh": tables.fresh_grid(study),
            "maps": style.data_url(map_figure(titled, columns=4)),
            "transfer": gain.size and style.data_url(figures.transfer_figure(experiment, gain)),
        }

    loader = jinja2.PackageLoader("jaxcur.report")
    page = (
        jinja2.Environment(loader=loader, autoescape=True)
        .get_template("report.html")
        .render(
            legend=tables.LEGEND,
            grids=list(map(tables.rank_grid, studies)),
            figures=zip(_CAPTIONS.values(), map(style.data_url, drawn), strict=True),
            sections=list(map(section, studies, gains)),
            record=record,
        )
    )
    (folder / "report.html").write_text(page, encoding="utf-8")
