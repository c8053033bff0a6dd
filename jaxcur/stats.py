"""Means over trials, their intervals, and paired comparisons."""

import math
import os
from typing import Literal, NamedTuple

import numpy as np
from scipy import special

from jaxcur.files import output_folder, write_csv

Interval = tuple[float, float]
UNBOUNDED: Interval = -math.inf, math.inf
RATE: Interval = 0.0, 1.0
Verdict = Literal["better", "worse", "unclear"]
# Samples that are all equal get an interval only from this many on. By then, at 95% confidence,
# 95% of further samples would be equal too.
_CONSTANT_FROM = 59
_SIGN_TEST_FROM = 6  # This many gains of one sign come by chance less than once in 20.


def paired_gain(
    values: np.ndarray,
    baseline: np.ndarray,
    bounds: Interval = UNBOUNDED,
    baseline_bounds: Interval | None = None,
) -> tuple[float, Interval]:
    """Returns the mean difference in the same trials, and its interval. All comparisons use it.

    Args:
      values: [trials]
      baseline: [trials]
      bounds: The least and the greatest possible value.
      baseline_bounds: Those of the baseline, if they differ.
    """
    both = np.concatenate([values, baseline])
    baseline_bounds = baseline_bounds or bounds
    if bounds == baseline_bounds == UNBOUNDED:
        low, high = baseline_low, baseline_high = _possible_range(both, UNBOUNDED)
    else:
        low, high = _unrefuted(values, bounds)
        baseline_low, baseline_high = _unrefuted(baseline, baseline_bounds)
    with np.errstate(invalid="ignore"):
        return _student(values - baseline, (low - baseline_high, high - baseline_low))


def verdict(gain: float, interval: Interval, trials: int) -> Verdict:
    """Says whether a gain from `paired_gain` is clearly above or below zero."""
    low, high = interval
    if math.isnan(low) and math.isfinite(gain) and trials >= _SIGN_TEST_FROM:
        low = high = gain  # It is the same in every trial.
    return "better" if low > 0 else "worse" if high < 0 else "unclear"


def mean_over_trials(per_trial: np.ndarray) -> np.ndarray:
    """Returns the mean along the last axis.

    It is rounded to about 11 digits, so that equal totals tie whatever the order of their trials.
    """
    with np.errstate(invalid="ignore"):
        mean = np.mean(per_trial, axis=-1, dtype=np.float64)
        scale = 10.0 ** np.clip(11 - np.ceil(np.frexp(mean)[1] * np.log10(2)), 0, 300)
        return np.rint(mean * scale) / scale


def mean_and_interval(samples: np.ndarray, bounds: Interval = UNBOUNDED) -> tuple[float, Interval]:
    """Returns the mean and its 95% interval, which is NaN if the samples do not give one.

    Wins and losses get the exact interval of Clopper and Pearson, since Student's covers a rate
    too seldom. Other samples get Student's, without the part that is out of bounds. The true mean
    is never in that part, so the coverage stays the same.

    Args:
      samples: [samples]
      bounds: The least and the greatest possible sample. An unknown one is infinite.
    """
    low, high = _possible_range(samples, bounds)
    wins = int((samples == high).sum())
    losses = int((samples == low).sum())
    has_two_outcomes = math.isfinite(high - low) and wins + losses == len(samples) > 1
    if has_two_outcomes and ((wins and losses) or bounds == RATE):
        least, most = _clopper_pearson(wins, losses)
        span = high - low
        return float(mean_over_trials(samples)), (low + least * span, low + most * span)
    return _student(samples, (low, high))


def confidence_band(
    curves: np.ndarray, bounds: Interval = UNBOUNDED
) -> tuple[np.ndarray, np.ndarray]:
    """Returns both ends of Student's 95% interval at each point of [trials, points] curves."""
    low, high = _possible_range(curves, bounds)
    mean = curves.mean(axis=0)
    margin = _margin_of_error(curves)
    return np.maximum(mean - margin, low), np.minimum(mean + margin, high)


def _student(samples: np.ndarray, bounds: Interval) -> tuple[float, Interval]:
    """Returns the mean and Student's 95% interval, cut off at the bounds."""
    mean = float(mean_over_trials(samples))
    if not math.isfinite(mean) or len(samples) < 2:
        return mean, (math.nan, math.nan)
    margin = float(_margin_of_error(samples))
    if margin <= 1e-12 * abs(mean) and len(samples) < _CONSTANT_FROM:
        return mean, (math.nan, math.nan)
    # Rounding can put the mean itself just past a bound.
    low = min(mean, bounds[0])
    high = max(mean, bounds[1])
    return mean, (max(mean - margin, low), min(mean + margin, high))


def _margin_of_error(samples: np.ndarray) -> np.ndarray:
    """Half the width of the 95% interval of the mean along the first axis."""
    count = len(samples)
    return special.stdtrit(count - 1, 0.975) * samples.std(axis=0, ddof=1) / math.sqrt(count)


def _clopper_pearson(wins: int, losses: int) -> Interval:
    """Returns the exact 95% interval of a rate of wins."""
    low = special.betaincinv(wins, losses + 1, 0.025) if wins else 0
    high = special.betaincinv(wins + 1, losses, 0.975) if losses else 1
    return float(low), float(high)


def _possible_range(samples: np.ndarray, bounds: Interval) -> Interval:
    """Returns the least and the greatest value that a sample can have.

    If no bound is known and all samples are 0, c or -c, they are taken for the outcomes of a game.
    """
    low, high = _unrefuted(samples, bounds)
    if (low, high) != UNBOUNDED or not np.isfinite(samples).all():
        return low, high
    stakes = np.unique(abs(samples[samples != 0]))
    outcomes = np.unique(samples)
    if len(stakes) == 1 and len(outcomes) > 1:
        return float(outcomes[0]), float(outcomes[-1])
    return UNBOUNDED


def _unrefuted(samples: np.ndarray, bounds: Interval) -> Interval:
    """Drops each bound that a sample lies beyond, by more than float32's rounding error."""
    low, high = (bound + 0.0 for bound in bounds)  # -0.0 would print with its sign.
    finite = samples[np.isfinite(samples)]
    slack = 1e-5 * abs(finite).max(initial=0)
    return (
        -math.inf if (finite < low - slack).any() else low,
        math.inf if (finite > high + slack).any() else high,
    )


class TrialData(NamedTuple):
    values: dict[str, dict[str, np.ndarray]]  # [trials, 1] by metric, and by teacher or curriculum
    steps: np.ndarray  # [points] of learning, in all tasks
    curves: dict[str, np.ndarray]  # [trials, 1, points] of the final task's return, or NaN

    def to_csv(self, folder: str | os.PathLike[str]) -> None:
        """Writes values.csv with a row for each trial, and curves.csv with one for each point."""
        path = output_folder(folder)
        tables = list(self.values.values())
        rows = (
            [name, trial, *(table[name][trial, 0].item() for table in tables)]
            for name, array in tables[0].items()
            for trial in range(len(array))
        )
        write_csv(path / "values.csv", ["name", "trial", *self.values], rows)
        points = (
            [name, trial, self.steps[point].item(), array[trial, 0, point].item()]
            for name, array in self.curves.items()
            for trial, point in np.argwhere(~np.isnan(array[:, 0])).tolist()
        )
        write_csv(path / "curves.csv", ["name", "trial", "steps", "return"], points)
