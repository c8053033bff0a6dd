"""The report of training under a teacher, in our loop or the user's. It needs no JAX."""

from collections.abc import Mapping
from pathlib import Path

from jaxcur.report import training_figures as figures
from jaxcur.report.for_a_paper import write_figures, write_tables
from jaxcur.report.html import write_page
from jaxcur.results.teacher_comparison import TeacherComparison
from jaxcur.teachers.history import History
from jaxcur.teachers.status import status_of


def write_training_page(
    folder: Path,
    history: History,
    teacher: str,
    comparison: TeacherComparison | None = None,
    **about: str | Mapping[str, object] | None,
) -> None:
    """`history` is of one run under `teacher`. `about` has the template's other names."""
    drawn = {}
    if comparison:
        drawn["curves"] = figures.evaluation_figure(comparison.teachers, comparison.goals.threshold)
        write_tables(folder, comparison.grids(), comparison.trial_data())
    if history.episodes:
        drawn["final_score"] = figures.final_score_figure(history)
        drawn["axis_shares"] = figures.axis_share_figure(history)
        drawn["axis_scores"] = figures.axis_score_figure(history)
        drawn |= {"task_shares": each} if (each := figures.task_share_figure(history)) else {}
    write_page(
        folder,
        "training.html",
        comparison=comparison,
        teacher=teacher,
        status=status_of(history),
        tasks=history.family.size - len(history.family.left_out),
        figures=write_figures(folder, drawn),
        **about,
    )
