"""DORAEMON (Tiboni and others, 2024): the widest distribution in which the agent still succeeds.

Each axis has a Beta distribution. A step maximizes their entropy, within a trust region, while the
success rate stays above a level. That rate is estimated by importance sampling. If it is below the
level already, the step first maximizes it.
"""

from collections.abc import Callable

import numpy as np
from scipy import optimize, special

from jaxcur.errors import InputError
from jaxcur.storage.teacher import saved_as
from jaxcur.tasks.family import Family
from jaxcur.teachers.method import TeachingMethod, with_target_values

_CONCENTRATION = 200  # At the start, as in Beta(100, 100).
_MOST_EPISODES = 2048  # In one step.
_Function = Callable[[np.ndarray], float]  # Takes the logarithms of all parameters.


class Doraemon(TeachingMethod):
    """Widens a Beta distribution on each axis, as far as the success rate stays at `level`."""

    level = 0.5  # The least success rate.
    trust = 0.1  # The greatest KL divergence of one step, for each axis.
    period = 100  # The episodes between steps.
    lists_tasks = False
    file_names = saved_as("parameters points scores has_started level trust period")

    def __init__(self, family: Family) -> None:
        super().__init__(family)
        self._axes = np.flatnonzero((family.is_ordered | family.is_spread) & (family.top > 0))
        if not self._axes.size or family.is_nested:
            raise InputError(
                "the teacher doraemon needs Spreads or ordered axes, and no axis may belong to "
                "one value of a Choice; choose another teacher, such as auto"
            )
        self._tops = family.top[self._axes]
        modes = family.easiest_place[self._axes] / self._tops
        self.parameters = 1 + (_CONCENTRATION - 2) * np.array([modes, 1 - modes])
        self.points = np.empty((0, len(modes)))
        self.scores = np.empty(0)
        self.has_started = False  # The method waits until the level has been reached once.

    def update(self, places: np.ndarray, scores: np.ndarray, steps: np.ndarray) -> None:
        # A listed value stands for the positions around it, among which it was drawn.
        margins = np.where(self.family.is_range[self._axes], 1e-6, 0.01)
        points = np.clip(places[:, self._axes] / self._tops, margins, 1 - margins)
        self.points = np.concatenate([self.points, points])[-_MOST_EPISODES:]
        self.scores = np.append(self.scores, scores)[-_MOST_EPISODES:]
        if len(self.scores) >= self.period:
            self.has_started |= bool(self.scores.mean() >= self.level)
            if self.has_started:
                self._step()
            self.points, self.scores = self.points[:0], self.scores[:0]

    def _step(self) -> None:
        """Takes one constrained step, from the episodes since the last step."""
        old = self.parameters
        logs = np.hstack([np.log(self.points), np.log1p(-self.points)])

        def success(flat: np.ndarray) -> float:
            ratios = logs @ (np.exp(flat) - old.ravel())
            weights = np.exp(ratios - ratios.max())
            return float(weights @ self.scores / weights.sum())

        def room(flat: np.ndarray) -> float:
            return self.trust * old.shape[1] - _divergence(np.exp(flat).reshape(old.shape), old)

        def entropy(flat: np.ndarray) -> float:
            return -_divergence(np.exp(flat).reshape(old.shape), np.ones_like(old))

        best = np.log(old).ravel()
        if success(best) < self.level:
            best = _maximized(success, best, [room])
        if success(best) >= self.level:
            best = _maximized(entropy, best, [room, lambda flat: success(flat) - self.level])
        self.parameters = np.exp(best).reshape(old.shape)

    def propose(self, count: int, rng: np.random.Generator) -> np.ndarray:
        points = np.zeros((count, len(self.family.shape)), int)
        places = with_target_values(self.family, points, rng).astype(float)
        first, second = self.parameters
        places[:, self._axes] = self._tops * rng.beta(first, second, (count, len(self._axes)))
        return places


def _divergence(first: np.ndarray, second: np.ndarray) -> float:
    """The KL divergence between products of Beta distributions, whose parameters are [2, axes]."""
    expected_logs = special.digamma(first) - special.digamma(first.sum(axis=0))
    constants = special.betaln(*second) - special.betaln(*first)
    return float(constants.sum() + ((first - second) * expected_logs).sum())


def _maximized(objective: _Function, start: np.ndarray, constraints: list[_Function]) -> np.ndarray:
    """Maximizes `objective` with each constraint at 0 or more, or else returns `start`."""
    found = optimize.minimize(
        lambda flat: -objective(flat),
        start,
        method="SLSQP",
        bounds=[(0, np.log(_CONCENTRATION))] * len(start),
        constraints=[{"type": "ineq", "fun": rule} for rule in constraints],
        options={"maxiter": 50, "ftol": 1e-4},
    ).x
    is_sound = all(rule(found) >= -1e-2 for rule in constraints)
    return found if is_sound and objective(found) >= objective(start) else start
