"""Means over trials, their intervals, and paired comparisons."""

import math
import os
from typing import Literal, NamedTuple

import numpy as np
from scipy import special

from jaxcur.files import output_folder, write_csv

Interval = tuple[float, float]
Verdict = Literal["better", "worse", "unclear"]
# Samples that are all equal get an interval only from this many on. By then, at 95% confidence,
# 95% of further samples would be equal too.
_CONSTANT_FROM = 59
_SIGN_TEST_FROM = 6  # This many gains of one sign come by chance less than once in 20.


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


class TrialData(NamedTuple):
    values: dict[str, dict[str, np.ndarray]]  # [trials, 1] by metric, and by teacher or curriculum
    steps: np.ndarray  # [points] of learning, in all tasks
    curves: dict[str, np.ndarray]  # [trials, 1, points] of the final task's return, or NaN

    def to_csv(self, folder: str | os.PathLike[str]) -> None:
        """Writes values.csv with a row for each trial, and curves.csv with one for each point."""
        path, tables = output_folder(folder), list(self.values.values())
        rows = (
            [name, trial, *(table[name][trial, 0].item() for table in tables)]
            for name, own in tables[0].items()
            for trial in range(len(own))
        )
        write_csv(path / "values.csv", ["name", "trial", *self.values], rows)
        points = (
            [name, trial, self.steps[point].item(), own[trial, 0, point].item()]
            for name, own in self.curves.items()
            for trial, point in np.argwhere(~np.isnan(own[:, 0])).tolist()
        )
        write_csv(path / "curves.csv", ["name", "trial", "steps", "return"], points)
