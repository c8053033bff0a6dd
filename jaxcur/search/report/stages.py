"""Shows whether each stage of a curriculum was learned."""

from jaxcur.search.planning import Planner
from jaxcur.search.results.result import Result, StageResult
from jaxcur.text import TextTable, number


def stage_grid(result: Result, planner: Planner) -> TextTable:
    def row(stage: StageResult) -> list[str]:
        promotes = planner.plan(stage.name).until is not None
        return [
            stage.name,
            f"{stage.steps.mean():,.0f}",
            "" if stage.returns is None else number(stage.returns[:, -1].mean()),
            f"{stage.promoted.sum()} of {len(stage.promoted)}" if promotes else "",
        ]

    header = ["Stage", "Mean steps", "Last return", "Promoted"]
    return TextTable("The stages", header, list(map(row, result.stages)))
