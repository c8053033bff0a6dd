"""Writes the paper's tables and figures, and the page that holds them all."""

import json
import time
from collections.abc import Mapping, Sequence
from pathlib import Path

import numpy as np
from matplotlib.figure import Figure

from jaxcur import plotting as style
from jaxcur.experiments.provenance import environment, settings_of
from jaxcur.files import write_text
from jaxcur.pages import write_page
from jaxcur.search.report import figures, rank_grids
from jaxcur.search.report.maps import map_figure, task_pictures
from jaxcur.search.report.study import Study

_CAPTIONS = {
    "figure1-maps": "Figure 1. The final task of each experiment.",
    "figure2-width-jumpstart": "Figure 2. Rank against beam width, for jumpstart.",
    "figure3-width-regret": "Figure 3. Rank against beam width, for regret.",
    "figure4-learning-curves": "Figure 4. Learning curves on held-out trials, with 95% bands. "
    "Searches that choose the same curriculum share a line.",
    "figure5-jumpstart": "Figure 5. Jumpstart on held-out trials, of the curricula chosen for it.",
}


def write_reproduction(
    folder: Path, studies: Sequence[Study], gains: Sequence[np.ndarray], started: float
) -> None:
    """`gains` are each experiment's heat map, and `started` is from `time.perf_counter`."""
    experiments = [study.experiment for study in studies]
    finals = [(each.name, each.by_name[each.finals[0]]) for each in experiments]
    drawn = [
        map_figure(finals, columns=4),
        figures.width_figure(studies, "jumpstart"),
        figures.width_figure(studies, "regret"),
        figures.curve_figure(studies),
        figures.jumpstart_figure(studies),
    ]
    rank_grids.write_grids(studies, folder)
    for name, figure in zip(_CAPTIONS, drawn, strict=True):
        style.save(figure, folder, name)
    record = {
        "environment": environment(),
        "experiments": list(map(_settings, studies)),
        "seconds": round(time.perf_counter() - started, 1),
    }
    write_text(folder / "run.json", json.dumps(record, indent=2) + "\n")
    _write_page(folder, studies, gains, drawn, record)


def _settings(study: Study) -> dict[str, object]:
    return {
        **settings_of(study.experiment),
        "curricula": len(study.table),
        "agents": study.table.agents,
        "steps": study.steps,
        "seconds": round(study.seconds, 1),
    }


def _write_page(
    folder: Path,
    studies: Sequence[Study],
    gains: Sequence[np.ndarray],
    drawn: Sequence[Figure],
    record: Mapping[str, object],
) -> None:
    def section(study: Study, gain: np.ndarray) -> dict[str, object]:
        experiment = study.experiment
        return {
            "name": experiment.name,
            "held_out": rank_grids.held_out_table(study),
            "maps": task_pictures(experiment),
            "transfer": gain.size and style.data_url(figures.transfer_figure(experiment, gain)),
        }

    write_page(
        folder,
        "reproduction.html",
        legend=rank_grids.LEGEND,
        grids=list(map(rank_grids.rank_grid, studies)),
        figures=zip(_CAPTIONS.values(), map(style.data_url, drawn), strict=True),
        sections=list(map(section, studies, gains)),
        record=record,
    )
