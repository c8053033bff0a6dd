"""The report of training under a teacher, in our loop or the user's. It needs no JAX."""

from collections.abc import Mapping
from pathlib import Path

from jaxcur.report.for_a_paper import write_tables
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
    if comparison:
        write_tables(folder, comparison.grids(), comparison.trial_data())
    write_page(
        folder,
        "training.html",
        comparison=comparison,
        teacher=teacher,
        status=status_of(history),
        tasks=history.family.size - len(history.family.left_out),
        **about,
    )
