"""Curricula's means on held-out trials, and their paired gains."""

import dataclasses
import math

import numpy as np

from jaxcur.stats import (
    UNBOUNDED,
    Interval,
    Verdict,
    mean_and_interval,
    mean_over_trials,
    paired_gain,
    verdict,
)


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
        """Whether the curriculum is "better" or "worse" than none, or that is "unclear"."""
        return verdict(self.gain, self.gain_interval, self.trials)

    @classmethod
    def of(
        cls,
        chosen: np.ndarray,
        baseline: np.ndarray,
        bounds: Interval = UNBOUNDED,
        baseline_bounds: Interval = UNBOUNDED,
    ) -> "HeldOut":
        """Takes both curricula's values in the same trials, and the bounds of those values."""
        return cls(
            len(chosen),
            *mean_and_interval(chosen, bounds),
            *mean_and_interval(baseline, baseline_bounds),
            *paired_gain(chosen, baseline, bounds, baseline_bounds),
            finite=int(np.isfinite(chosen).sum()),
            baseline_finite=int(np.isfinite(baseline).sum()),
        )


@dataclasses.dataclass(frozen=True, kw_only=True)
class HeldOutScores:
    """All that held-out trials show of a search's choice, against having no curriculum.

    Attributes:
      final: The search's metric in the final task.
      run_steps: The mean learning steps of one trial of the choice.
      success_rate: The share of trials that reach the threshold, if the metric has a threshold.
      censored_time_to_threshold: That metric, if the search's metric has a threshold.
      tests: The search's metric in each test task.
      censored_final: `final`, with a miss of the threshold counted as the most steps in the final
        task. It exists where a miss would make the metric -∞, and is then the figure printed.
      censored_tests: The same for `tests`.
    """

    final: HeldOut
    run_steps: int = 0
    success_rate: HeldOut | None = None
    censored_time_to_threshold: HeldOut | None = None
    tests: dict[str, HeldOut] = dataclasses.field(default_factory=dict)
    censored_final: HeldOut | None = None
    censored_tests: dict[str, HeldOut] = dataclasses.field(default_factory=dict)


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
    verdict: Verdict  # Whether the chosen curriculum is better or worse than this one.
    diverged: int = 0  # The number of trials in which the weights diverged.

    @classmethod
    def of(
        cls,
        curriculum: tuple[str, ...],
        values: np.ndarray,
        chosen: np.ndarray,
        success: np.ndarray,
        bounds: Interval,
    ) -> "CurriculumScore":
        """Takes [trials] values of this curriculum and of the chosen one, and this one's successes.

        `bounds` are those of both curricula's values, since both have the same total steps.
        """
        value, interval = mean_and_interval(values, bounds)
        gain, gain_interval = paired_gain(chosen, values, bounds)
        return cls(
            curriculum=curriculum,
            value=value,
            interval=interval,
            interquartile_mean=interquartile_mean(values),
            success_rate=float(success.mean()),
            gain=gain,
            gain_interval=gain_interval,
            verdict=verdict(gain, gain_interval, len(values)),
            diverged=int(np.isnan(values).sum()),
        )


def interquartile_mean(samples: np.ndarray) -> float:
    """The mean of the middle half (Agarwal and others, arXiv 2108.13264)."""
    cut = len(samples) // 4
    middle = np.sort(samples)[cut : len(samples) - cut]
    return math.nan if np.isnan(samples).any() else float(mean_over_trials(middle))
