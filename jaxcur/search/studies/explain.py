"""Gathers what a search's report shows: baselines, variations of the winner, and forgetting."""

import contextlib
import dataclasses
import itertools
from pathlib import Path

from jaxcur.errors import InputError
from jaxcur.files import output_folder
from jaxcur.search.execution.evaluator import Evaluator
from jaxcur.search.results.baseline_comparison import BaselineComparison
from jaxcur.search.results.finding import Finding
from jaxcur.search.results.scorer import Metric
from jaxcur.search.stage import Curriculum
from jaxcur.search.studies.held_out import (
    EqualSteps,
    baseline_names,
    default_trials,
    on_held_out_trials,
)

_TRIALS_FOR_FORGETTING = 10  # They are trained again in this thread, for their agents.


@dataclasses.dataclass(frozen=True)
class Explainer:
    """A `Finding`'s reporter: trains what a report shows, and writes the report."""

    evaluator: Evaluator
    metric: Metric
    seconds: float  # That the search took.
    command: str  # That repeats it.

    def __call__(self, found: Finding, folder: Path) -> BaselineComparison:
        output_folder(folder)
        with contextlib.ExitStack() as stack:
            evaluator = self.evaluator
            if evaluator.closed:
                evaluator = stack.enter_context(evaluator.for_experiment(evaluator.experiment))
            return self._write(evaluator, found, folder)

    def _write(self, evaluator: Evaluator, found: Finding, folder: Path) -> BaselineComparison:
        # It loads Matplotlib.
        from jaxcur.search.report.search_page import SearchReport, write_search_page

        winner, experiment = found.curriculum, evaluator.experiment
        trials = max(2, found.held_out.trials) if found.held_out else default_trials(experiment)
        usual = baseline_names("all", experiment.has_variants)
        names = list(found.baselines.others if found.baselines else usual)
        with EqualSteps(evaluator, winner, self.metric, trials, names) as equal:
            comparison = equal.comparison(search_steps=found.search_steps)
            curricula = [standing.curriculum for standing in comparison.standings.values()]
            scored = equal.evaluator or on_held_out_trials(evaluator, trials)
            curves = dict(zip(comparison.standings, scored.evaluate(curricula), strict=True))
            variations = equal.standings(_variations(winner))
            comparison = dataclasses.replace(comparison, variations=variations)
            (result,) = scored.evaluate([winner])
        everywhere = None
        with contextlib.suppress(InputError):
            few = on_held_out_trials(evaluator, min(trials, _TRIALS_FOR_FORGETTING))
            everywhere = few.scores_everywhere(winner)
        report = SearchReport(
            planner=evaluator.planner,
            found=dataclasses.replace(found, baselines=comparison),
            comparison=comparison,
            winner=result,
            curves=curves,
            variations=variations,
            everywhere=everywhere,
            seconds=self.seconds,
            command=self.command,
        )
        write_search_page(folder, report)
        return comparison


def _variations(winner: Curriculum) -> dict[str, Curriculum]:
    """Returns the winner with each stage left out and with neighbours swapped, by description."""
    shorter = {
        f"without {name} (stage {i + 1})": winner[:i] + winner[i + 1 :]
        for i, name in enumerate(winner)
    }
    swapped = {
        f"{b} before {a} (stages {i + 1} and {i + 2})": (*winner[:i], b, a, *winner[i + 2 :])
        for i, (a, b) in enumerate(itertools.pairwise(winner))
        if a != b
    }
    return shorter | swapped
