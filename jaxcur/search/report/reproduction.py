"""Writes the paper's tables and figures, and the page that holds them all."""

import json
import math
import time
from collections.abc import Mapping, Sequence
from pathlib import Path

import numpy as np
from matplotlib.figure import Figure

from jaxcur import plotting as style
from jaxcur.experiments.provenance import environment, settings_of
from jaxcur.files import write_text
from jaxcur.search.report import figures, rank_grids
from jaxcur.search.report.maps import map_figure, task_pictures
from jaxcur.search.report.study import Study
from jaxcur.text import write_page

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
    finals = [
        (f"{each.name}: {final}" if each.finals[1:] else each.name, each.by_name[final])
        for each in experiments
        for final in each.finals
    ]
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
        **_defaults_record(study),
        "curricula": len(study.table),
        "agents": study.table.agents,
        "steps": study.steps,
        "device": study.device,
        "seconds": round(study.seconds, 1),
    }


def _defaults_record(study: Study) -> dict[str, object]:
    """Returns run.json's entry for the settings taken from the runs, if there are any."""
    if not study.defaults:
        return {}
    by_final: dict[str, dict[str, float | None]] = {}
    for final, key, value, _ in study.defaults:
        by_final.setdefault(final, {})[key] = None if math.isnan(value) else value
    note = "To choose others, set these keys under [metrics]."
    return {"metrics_from_runs": {"by_final_task": by_final, "note": note}}


def _write_page(
    folder: Path,
    studies: Sequence[Study],
    gains: Sequence[np.ndarray],
    drawn: Sequence[Figure],
    record: Mapping[str, object],
) -> None:
    def section(study: Study, gain: np.ndarray) -> dict[str, object]:
        experiment = study.experiment
        has_gains = np.isfinite(gain).any()
        return {
            "name": experiment.name,
            "held_out": rank_grids.held_out_table(study),
            "maps": task_pictures(experiment),
            "transfer": has_gains and style.data_url(figures.transfer_figure(experiment, gain)),
        }

    write_page(
        folder,
        "reproduction.html",
        legend=rank_grids.LEGEND,
        grids=list(rank_grids.ranks_and_defaults(studies)),
        figures=zip(_CAPTIONS.values(), map(style.data_url, drawn), strict=True),
        sections=list(map(section, studies, gains)),
        record=record,
    )
