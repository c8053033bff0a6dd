"""Scores on trials that had no part in a choice. The best of many noisy means is too high."""

from jaxcur.experiments.experiment import Experiment
from jaxcur.progress import expect
from jaxcur.search.execution.evaluator import Evaluator
from jaxcur.search.results.held_out_scores import HeldOut
from jaxcur.search.results.scorer import Metric
from jaxcur.search.stage import Curriculum

# Each purpose has trials of its own, beyond any that `limits.TRIALS` lets a search use.
HELD_OUT_START, RACE_START = 1_000_000, 2_000_000


def on_held_out_trials(evaluator: Evaluator, trials: int) -> Evaluator:
    return evaluator.on_trials(range(HELD_OUT_START, HELD_OUT_START + trials))


def held_out(evaluator: Evaluator, curriculum: Curriculum, metric: Metric, trials: int) -> HeldOut:
    return HeldOut.of(*on_held_out_trials(evaluator, trials).per_trial([curriculum, ()], metric))


def default_trials(experiment: Experiment) -> int:
    return experiment.planner.learner.held_out_trials


def on_test_tasks(
    evaluator: Evaluator, curriculum: Curriculum, metric: Metric, trials: int
) -> dict[str, HeldOut]:
    """Scores a curriculum with each test task in the final task's place."""
    found = {}
    for name in evaluator.experiment.test:
        with evaluator.for_experiment(tested_on(evaluator.experiment, name)) as variant:
            expect(variant.progress, 2, f"curricula on the test task {name}")
            found[name] = held_out(variant, curriculum, metric, trials)
    return found


def tested_on(experiment: Experiment, name: str) -> Experiment:
    others = [each for each in (*experiment.finals, *experiment.test) if each != name]
    return experiment.replace(final=name, test=others)
