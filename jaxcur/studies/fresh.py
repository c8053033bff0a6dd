"""Scores on trials that had no part in a choice. The best of many noisy means is too high."""

from jaxcur.curricula.stage import Curriculum
from jaxcur.execution.evaluator import Evaluator
from jaxcur.results.scorer import Metric
from jaxcur.results.statistics import HeldOut

HELD_OUT_TRIALS = 100
# Each purpose has trials of its own, beyond any that `limits.TRIALS` lets a search use.
HELD_OUT_START, RACE_START = 1_000_000, 2_000_000


def fresh(evaluator: Evaluator, trials: int) -> Evaluator:
    return evaluator.on_trials(range(HELD_OUT_START, HELD_OUT_START + trials))


def held_out(evaluator: Evaluator, curriculum: Curriculum, metric: Metric, trials: int) -> HeldOut:
    return HeldOut.of(*fresh(evaluator, trials).per_trial([curriculum, ()], metric))
