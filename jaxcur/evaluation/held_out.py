"""Scores on trials that had no part in a choice. The best of many noisy means is too high."""

import dataclasses
import math

import numpy as np
from scipy import special

from jaxcur.evaluation.evaluator import Evaluator
from jaxcur.evaluation.results import mean_over_trials
from jaxcur.evaluation.scorer import Metric
from jaxcur.search.space import Curriculum

# Each purpose has trials of its own, beyond any that `limits.TRIALS` lets a search use.
HELD_OUT_START, RACE_START = 1_000_000, 2_000_000
Interval = tuple[float, float]


@dataclasses.dataclass(frozen=True)
class HeldOut:
    """Means on fresh trials with 95% intervals, which are NaN where a mean is not finite."""

    trials: int
    value: float
    interval: Interval
    baseline: float  # With no curriculum.
    baseline_interval: Interval
    gain: float
    gain_interval: Interval  # Of paired differences: both use the same random numbers.
    finite: int  # Trials with a finite value: for time to threshold, those that reached it.
    baseline_finite: int

    @property
    def within_noise(self) -> bool:
        """Whether these trials fail to show that the curriculum beats having none."""
        return not self.gain_interval[0] > 0


def fresh(evaluator: Evaluator, trials: int) -> Evaluator:
    return evaluator.on_trials(range(HELD_OUT_START, HELD_OUT_START + trials))


def held_out(evaluator: Evaluator, curriculum: Curriculum, metric: Metric, trials: int) -> HeldOut:
    chosen, baseline = fresh(evaluator, trials).per_trial([curriculum, ()], metric)
    with np.errstate(invalid="ignore"):
        gains = chosen - baseline
    return HeldOut(
        trials,
        *mean_and_interval(chosen),
        *mean_and_interval(baseline),
        *mean_and_interval(gains),
        finite=int(np.isfinite(chosen).sum()),
        baseline_finite=int(np.isfinite(baseline).sum()),
    )


def mean_and_interval(samples: np.ndarray) -> tuple[float, Interval]:
    """Student's t interval."""
    mean = float(mean_over_trials(samples))
    if not math.isfinite(mean) or len(samples) < 2:
        return mean, (math.nan, math.nan)
    margin = float(margin_of_error(samples))
    return mean, (mean - margin, mean + margin)


def margin_of_error(samples: np.ndarray) -> np.ndarray:
    """Half the width of the 95% interval of the mean along the first axis."""
    count = len(samples)
    return special.stdtrit(count - 1, 0.975) * samples.std(axis=0, ddof=1) / math.sqrt(count)
