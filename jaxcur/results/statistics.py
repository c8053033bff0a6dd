"""Means over trials, their intervals, and paired comparisons."""

import dataclasses
import math
from typing import Literal

import numpy as np
from scipy import special

Interval = tuple[float, float]
Verdict = Literal["better", "worse", "unclear"]
# Samples that are all equal get an interval only from this many on. By then, at 95% confidence,
# 95% of further samples would be equal too.
_CONSTANT_FROM = 59
_SIGN_TEST_FROM = 6  # This many gains of one sign come by chance less than once in 20.


@dataclasses.dataclass(frozen=True)
class HeldOut:
    """Means on held-out trials with 95% intervals, which are NaN where they are unknown."""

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
        return self.verdict != "better"

    @property
    def verdict(self) -> Verdict:
        """The curriculum against none."""
        return verdict(self.gain, self.gain_interval, self.trials)

    @classmethod
    def of(cls, chosen: np.ndarray, baseline: np.ndarray) -> "HeldOut":
        """Takes both curricula's values in the same trials."""
        return cls(
            len(chosen),
            *mean_and_interval(chosen),
            *mean_and_interval(baseline),
            *paired_gain(chosen, baseline),
            finite=int(np.isfinite(chosen).sum()),
            baseline_finite=int(np.isfinite(baseline).sum()),
        )


def paired_gain(values: np.ndarray, baseline: np.ndarray) -> tuple[float, Interval]:
    """Returns the mean difference in the same trials, and its interval. All comparisons use it."""
    with np.errstate(invalid="ignore"):
        return mean_and_interval(values - baseline)


def verdict(gain: float, interval: Interval, trials: int) -> Verdict:
    low, high = interval
    if math.isnan(low) and math.isfinite(gain) and trials >= _SIGN_TEST_FROM:
        low = high = gain  # It is the same in every trial.
    return "better" if low > 0 else "worse" if high < 0 else "unclear"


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
    if margin <= 1e-12 * abs(mean) and len(samples) < _CONSTANT_FROM:
        return mean, (math.nan, math.nan)
    return mean, (mean - margin, mean + margin)


def margin_of_error(samples: np.ndarray) -> np.ndarray:
    """Half the width of the 95% interval of the mean along the first axis."""
    count = len(samples)
    return special.stdtrit(count - 1, 0.975) * samples.std(axis=0, ddof=1) / math.sqrt(count)


def interquartile_mean(samples: np.ndarray) -> float:
    """The mean of the middle half (Agarwal and others, arXiv 2108.13264)."""
    cut = len(samples) // 4
    middle = np.sort(samples)[cut : len(samples) - cut]
    return math.nan if np.isnan(samples).any() else float(mean_over_trials(middle))


@dataclasses.dataclass(frozen=True)
class CurriculumScore:
    """One curriculum on held-out trials, and the chosen curriculum's paired gain over it."""

    curriculum: tuple[str, ...]
    value: float
    interval: Interval
    interquartile_mean: float
    success_rate: float  # The share of trials that reached the threshold.
    gain: float
    gain_interval: Interval
    verdict: Verdict  # On the chosen one.
    diverged: int = 0  # Trials.

    @classmethod
    def of(
        cls, curriculum: tuple[str, ...], own: np.ndarray, chosen: np.ndarray, success: np.ndarray
    ) -> "CurriculumScore":
        (value, interval), (gain, gain_interval) = mean_and_interval(own), paired_gain(chosen, own)
        return cls(
            curriculum=curriculum,
            value=value,
            interval=interval,
            interquartile_mean=interquartile_mean(own),
            success_rate=float(success.mean()),
            gain=gain,
            gain_interval=gain_interval,
            verdict=verdict(gain, gain_interval, len(own)),
            diverged=int(np.isnan(own).sum()),
        )
