"""Means over trials, their intervals, and paired comparisons."""

import dataclasses
import math

import numpy as np
from scipy import special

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

    @classmethod
    def of(cls, chosen: np.ndarray, baseline: np.ndarray) -> "HeldOut":
        """Takes both curricula's values in the same trials."""
        with np.errstate(invalid="ignore"):
            gains = chosen - baseline
        return cls(
            len(chosen),
            *mean_and_interval(chosen),
            *mean_and_interval(baseline),
            *mean_and_interval(gains),
            finite=int(np.isfinite(chosen).sum()),
            baseline_finite=int(np.isfinite(baseline).sum()),
        )


def mean_over_trials(per_trial: np.ndarray) -> np.ndarray:
    """Rounds to about 11 digits, so that equal totals tie whatever the order of their trials."""
    with np.errstate(invalid="ignore"):
        mean = np.mean(per_trial, axis=-1, dtype=np.float64)
        scale = 10.0 ** np.clip(11 - np.ceil(np.frexp(mean)[1] * np.log10(2)), 0, 300)
        return np.rint(mean * scale) / scale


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
