"""Cuts a final task short when its first part shows that the trial is plainly behind."""

import math

import numpy as np

_CALIBRATION_TRIALS = 24  # These are trained both short and in full, before any is cut.
_WORTHWHILE = 1 / 3  # The first part is trained twice, so fewer cuts than this are no saving.


class EarlyStopping:
    """A trial is behind if it starts worse than every trial that has ended in the best quarter."""

    def __init__(self) -> None:
        self._pairs: list[tuple[float, float]] = []
        self._looks = self._cuts = 0

    def learn(self, first_quarter: float, value: float) -> None:
        if not math.isnan(first_quarter + value):
            self._pairs.append((first_quarter, value))

    def _behind(self) -> tuple[float, np.ndarray]:
        """Returns the cut-off, and the values of the trials that started below it."""
        first_quarters, values = np.array(self._pairs).T
        bar = first_quarters[values >= np.quantile(values, 0.75, method="higher")].min()
        return bar, values[first_quarters < bar]

    @property
    def pays(self) -> bool:
        if len(self._pairs) < _CALIBRATION_TRIALS:
            return self._looks < 2 * _CALIBRATION_TRIALS
        return self._cuts + len(self._behind()[1]) >= _WORTHWHILE * self._looks

    def guess(self, first_quarter: float) -> float | None:
        """Returns what a trial that is behind would have scored, and otherwise None."""
        self._looks += 1
        if len(self._pairs) < _CALIBRATION_TRIALS:
            return None
        bar, values = self._behind()
        if not (first_quarter < bar and values.size):
            return None
        self._cuts += 1
        return float(values.mean())
