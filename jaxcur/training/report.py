"""The report of `jaxcur train`. Spare processes draw its figures, while this one animates."""

import math
from pathlib import Path
from typing import TYPE_CHECKING

from jaxcur.experiments.provenance import environment, settings_of
from jaxcur.pages import write_page, write_tables
from jaxcur.parallel.processes import SpareProcesses
from jaxcur.training.animation import animation, solution_shown
from jaxcur.training.folder import FIGURES

if TYPE_CHECKING:
    from jaxcur.training.train import Training

_WRITE_FIGURE = "jaxcur.training.run_figures:write_figure"


def write_report(training: "Training", folder: Path, spare: SpareProcesses) -> None:
    experiment, history, family = training.experiment, training.history, training.experiment.family
    shown = folder, history, training.teachers, training.goals.threshold
    drawn = [spare.start(_WRITE_FIGURE, name, *shown) for name in FIGURES]
    can_act = experiment.base_learner.saves_policies and math.isfinite(training.first.final_return)
    episodes = animation(family.final, training.policy()) if can_act else {}
    if solution := training.first.exploration.latest:
        episodes |= solution_shown({t.name: t for t in family.tasks}[solution["task"]], solution)
    settings = settings_of(experiment) | {"trials": training.trials}
    write_tables(folder, training.grids(), training.trial_data())
    write_page(
        folder,
        "training.html",
        teacher=next(iter(training.teachers)),
        status=f"After {history.episodes:,} episodes: {training.first.explanation}",
        family=history.family,
        comparison=training,
        note=family.without(history.family.left_out).note,
        command=training.command,
        experiment={k: v for k, v in settings.items() if k not in ("max_length", "transfer")},
        environment=environment(),
        figures={name: url for result in drawn for name, url in result().items()},
        **episodes,
    )
