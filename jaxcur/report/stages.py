"""Shows whether each stage of a curriculum was learned."""

from jaxcur.experiments.experiment import Experiment
from jaxcur.report.output import Grid, number
from jaxcur.results.result import Result, StageResult


def stage_grid(result: Result, experiment: Experiment) -> Grid:
    def row(stage: StageResult) -> list[str]:
        promotes = getattr(experiment.plan(stage.name), "until", None) is not None
        return [
            stage.name,
            f"{stage.steps.mean():,.0f}",
            "" if stage.returns is None else number(stage.returns[:, -1].mean()),
            f"{stage.promoted.sum()} of {len(stage.promoted)}" if promotes else "",
        ]

    header = ["Stage", "Mean steps", "Last return", "Promoted"]
    return Grid("The stages", header, list(map(row, result.stages)))
