"""The paper's Figures 1 to 5, a heat map of transfer, and the page that holds them all."""

import json
import math
import time
from collections.abc import Mapping, Sequence
from pathlib import Path

import matplotlib
import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from jaxcur import plotting as style
from jaxcur.experiments.experiment import Experiment
from jaxcur.experiments.provenance import environment, settings_of
from jaxcur.files import write_text
from jaxcur.plotting import COLOURS, line_style, log_ranks, panels, styled
from jaxcur.search.report import text_tables
from jaxcur.search.report.task_drawings import map_figure, task_pictures
from jaxcur.search.report.text_tables import COLUMNS, WIDTHS, Study
from jaxcur.stats import confidence_band
from jaxcur.text import write_page

_MOST_POINTS = 50  # Of a learning curve. Episodes are averaged in that many groups.
_ALL_TRIALS_DIVERGED = "The weights diverged in every held-out trial."

_CAPTIONS = {
    "figure1-maps": "Figure 1. The final task of each experiment.",
    "figure2-width-jumpstart": "Figure 2. Rank against beam width, for jumpstart.",
    "figure3-width-regret": "Figure 3. Rank against beam width, for regret.",
    "figure4-learning-curves": "Figure 4. Learning curves on held-out trials, with 95% bands. "
    "Searches that choose the same curriculum share a line.",
    "figure5-jumpstart": "Figure 5. Jumpstart on held-out trials, of the curricula chosen for it.",
}


@styled
def width_figure(studies: Sequence[Study], metric: str) -> Figure:
    figure, (axes,) = panels(1, 1, (6.5, 3.4))
    axes.set_title(f"Parallel search for {metric}")
    ranked = [study for study in studies if np.isfinite(study.width_ranks[metric]).any()]
    if not ranked:
        _explain(axes, "No curriculum has a rank, since the weights diverged.")
        return figure
    lines = [
        axes.step(WIDTHS, study.width_ranks[metric], where="mid", **line_style(index))[0]
        for index, study in enumerate(ranked)
    ]
    axes.set(xlabel="Beam width M", ylabel="Rank of the curriculum found (1 is best)")
    log_ranks(axes)
    figure.legend(lines, [study.experiment.name for study in ranked], loc="outside right center")
    return figure


@styled
def curve_figure(studies: Sequence[Study]) -> Figure:
    figure, axes = panels(len(studies), 2, (5, 3.1))
    for panel, study in zip(axes, studies, strict=True):
        experiment = study.experiment
        final = f", in {experiment.finals[0]}" if experiment.finals[1:] else ""
        panel.set_title(f"{experiment.name}, chosen for regret{final}")
        _draw_curves(panel, study)
    lines = {line.get_label(): line for panel in axes for line in panel.lines}
    if lines:
        figure.legend(handles=list(lines.values()), loc="outside lower center", ncols=5)
    return figure


def _draw_curves(panel: Axes, study: Study) -> None:
    """Draws each choice's curve in the first final task, over the trials that did not diverge."""
    experiment = study.experiment
    in_steps = experiment.total_steps or experiment.by_name[experiment.finals[0]].steps
    for index, (column, choice) in enumerate(study.choices["regret"].items()):
        final = choice.held_out_result.stages[len(choice.curriculum)]
        sound = ~np.isnan(choice.held_out_result.per_trial["jumpstart"])
        if not sound.any():
            continue
        returns = np.asarray(final.returns, float)[sound]
        places = np.arange(returns.shape[1]) + 1
        if in_steps:
            places = np.asarray(final.actions)[sound].max(axis=0).cumsum()
        groups = np.array_split(np.arange(returns.shape[1]), min(_MOST_POINTS, returns.shape[1]))
        grouped = np.stack([returns[:, group].mean(axis=1) for group in groups], axis=1)
        episodes = [places[group].mean() for group in groups]
        mean = grouped.mean(axis=0)
        marker = "o" if len(groups) == 1 else ""  # A line of one point would not show.
        panel.plot(episodes, mean, label=column, marker=marker, **line_style(index))
        if len(returns) > 1:
            band = confidence_band(grouped, experiment.return_bounds[final.name])
            panel.fill_between(episodes, *band, color=COLOURS[index], alpha=0.18, linewidth=0)
    panel.set(xlabel="Learning steps" if in_steps else "Episode of the final task", ylabel="Return")
    if not panel.lines:
        _explain(panel, _ALL_TRIALS_DIVERGED)


@styled
def jumpstart_figure(studies: Sequence[Study]) -> Figure:
    figure, axes = panels(len(studies), 2, (5, 3.1))
    for panel, study in zip(axes, studies, strict=True):
        panel.set(title=study.experiment.name, xlabel="Curriculum", ylabel="Jumpstart")
        choices = study.choices["jumpstart"].values()
        samples = [choice.held_out_result.per_trial["jumpstart"] for choice in choices]
        if np.isnan(samples).all():
            _explain(panel, _ALL_TRIALS_DIVERGED)
            continue
        panel.boxplot(
            [sample[~np.isnan(sample)] for sample in samples],
            tick_labels=COLUMNS,
            medianprops={"color": COLOURS[3], "linewidth": 2},
            flierprops={"markersize": 3},
        )
    return figure


def _explain(axes: Axes, reason: str) -> None:
    """Says why there is nothing to draw, in place of empty axes."""
    axes.set_axis_off()
    axes.text(0.5, 0.5, reason, ha="center", va="center", transform=axes.transAxes)


@styled
def transfer_figure(experiment: Experiment, gains: np.ndarray) -> Figure:
    side = min(20, 3.5 + 0.22 * len(experiment.tasks))
    figure, (axes,) = panels(1, 1, (side + 1.5, side - 0.5))
    colours = matplotlib.colormaps["RdBu"].with_extremes(bad="#BDBDBD")
    image = axes.imshow(100 * gains, cmap=colours, vmin=-100, vmax=100, aspect="auto")
    axes.set_xticks(
        range(len(experiment.tasks)), [_short(t.name) for t in experiment.tasks], rotation=90
    )
    axes.set_yticks(range(len(experiment.sources)), list(map(_short, experiment.sources)))
    axes.set(xlabel="Next task", ylabel="Source task")
    figure.colorbar(image, label="Regret removed (%); grey: nothing carried", extend="min")
    return figure


def _short(name: str) -> str:
    return name if len(name) <= 24 else name[:23] + "…"


def write_reproduction(
    folder: Path, studies: Sequence[Study], gains: Sequence[np.ndarray], started: float
) -> None:
    """`gains` are each experiment's heat map, and `started` is from `time.perf_counter`."""
    experiments = [study.experiment for study in studies]
    finals = [
        (
            f"{experiment.name}: {final}" if experiment.finals[1:] else experiment.name,
            experiment.by_name[final],
        )
        for experiment in experiments
        for final in experiment.finals
    ]
    drawn = [
        map_figure(finals, columns=4),
        width_figure(studies, "jumpstart"),
        width_figure(studies, "regret"),
        curve_figure(studies),
        jumpstart_figure(studies),
    ]
    text_tables.write_grids(studies, folder)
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
            "held_out": text_tables.held_out_table(study),
            "maps": task_pictures(experiment),
            "transfer": has_gains and style.data_url(transfer_figure(experiment, gain)),
        }

    write_page(
        folder,
        "reproduction.html",
        legend=text_tables.LEGEND,
        grids=list(text_tables.ranks_and_defaults(studies)),
        figures=zip(_CAPTIONS.values(), map(style.data_url, drawn), strict=True),
        sections=list(map(section, studies, gains)),
        record=record,
    )
