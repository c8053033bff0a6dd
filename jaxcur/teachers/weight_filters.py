"""The step of an extended Kalman filter on the weights of `SuccessModel`.

A filter holds only constants. It takes the weights and their covariance, and returns new ones.
"""

import dataclasses
from typing import NamedTuple

import numpy as np

_REVERSION = 2.0  # How hard the prior pulls back a weight that has drifted.
_KNOTS = 8  # The steps in which `BranchFilter` follows the walk that all axes share.


@dataclasses.dataclass(frozen=True)
class Prior:
    """Each weight is its mean, noise of its own, and two random walks from its axis's easy end.

    One walk is the axis's own, and all axes share the other.
    """

    mean: np.ndarray  # [weights]
    variance: np.ndarray  # [weights] of the noise
    axis: np.ndarray  # [weights]
    away: np.ndarray  # [weights] from the easy end, from -1 to 1. It is 0 where there is no order.
    axis_variance: float  # Of an axis's own walk, at the hard end.
    shared_variance: float

    def covariance(self, indices: np.ndarray, *, with_shared_walk: bool) -> np.ndarray:
        """Takes [..., n] indices of weights, and returns [..., n, n]."""
        rows, columns = indices[..., :, None], indices[..., None, :]
        walk = np.minimum(abs(self.away[rows]), abs(self.away[columns]))
        same_axis = self.axis[rows] == self.axis[columns]
        same_side = same_axis & (self.away[rows] * self.away[columns] > 0)
        shared = self.shared_variance if with_shared_walk else 0
        noise = np.where(rows == columns, self.variance[rows], 0)
        return noise + walk * (shared + self.axis_variance * same_side)


class Evidence(NamedTuple):
    """What a batch of episodes says of the weights."""

    design: np.ndarray  # [episodes, weights] what multiplies each weight in an episode's logit
    errors: np.ndarray  # [episodes] scores less their predictions
    slopes: np.ndarray  # [episodes] of the predictions
    drift: float  # The share of what was known that is forgotten before this batch.


class DenseFilter:
    """Keeps the whole [weights, weights] covariance, so its work is cubic in the weights."""

    def __init__(self, prior: Prior) -> None:
        self._mean = prior.mean
        self._covariance = prior.covariance(np.arange(len(prior.mean)), with_shared_walk=True)
        self._precision = np.linalg.inv(self._covariance)

    def start(self) -> tuple[np.ndarray, np.ndarray]:
        return self._mean.copy(), self._covariance.copy()

    def updated(
        self, weights: np.ndarray, covariance: np.ndarray, evidence: Evidence
    ) -> tuple[np.ndarray, np.ndarray]:
        design, errors, slopes, drift = evidence
        gradient = errors.astype(np.float32) @ design
        design = design * np.sqrt(slopes, dtype=np.float32)[:, None]
        spread = covariance + drift * (self._covariance - covariance)
        covariance = np.linalg.solve(np.eye(len(spread)) + spread @ (design.T @ design), spread)
        weights = weights + covariance @ gradient
        # What has not been confirmed lately falls back to the order, and what has stays.
        pull = covariance @ (self._precision @ (self._mean - weights))
        return weights + _REVERSION * drift * pull, covariance


class _Blocks(NamedTuple):
    """The branches that have one number of weights, which NumPy can solve together."""

    indices: np.ndarray  # [branches, size] of their weights
    covariance: np.ndarray  # [branches, size, size] in the prior, without the shared walk
    precision: np.ndarray  # Its inverse.


class BranchFilter:
    """`DenseFilter` with work and memory that are linear in the branches of a `Choice`.

    It takes the branches to be independent, given the *common* unknowns: the weights that belong to
    no branch, and the steps of the shared walk. So one branch still tells of the others, and each
    is solved on its own but for a Schur complement.

    The walk's steps come after the model's weights. The covariance is of the unknowns, which are
    those steps, and the weights less their mean and the walk. Each has a row: its covariance with
    the common unknowns, and then with those of its own branch.

    Args:
      branches: [weights] a number for the branch that each belongs to, or -1.
    """

    def __init__(self, prior: Prior, branches: np.ndarray) -> None:
        self._mean, count = prior.mean, len(prior.mean)
        passed = np.clip(abs(prior.away)[:, None] * _KNOTS - np.arange(_KNOTS), 0, 1)
        self._walk = passed * np.sqrt(prior.shared_variance / _KNOTS)  # [weights, steps]
        unowned = np.flatnonzero(branches < 0)
        self._common = np.append(unowned, count + np.arange(_KNOTS))
        self._common_covariance = np.eye(len(self._common))
        self._common_covariance[:-_KNOTS, :-_KNOTS] = prior.covariance(
            unowned, with_shared_walk=False
        )
        self._common_precision = np.linalg.inv(self._common_covariance)
        owned = np.argsort(branches, kind="stable")[len(unowned) :]
        _, firsts, sizes = np.unique(branches[owned], return_index=True, return_counts=True)
        self._groups = []
        for size in np.unique(sizes):
            indices = owned[firsts[sizes == size, None] + np.arange(size)]
            covariance = prior.covariance(indices, with_shared_walk=False)
            self._groups.append(_Blocks(indices, covariance, np.linalg.inv(covariance)))
        self._shape = count + _KNOTS, len(self._common) + sizes.max()

    def start(self) -> tuple[np.ndarray, np.ndarray]:
        covariance, width = np.zeros(self._shape), len(self._common)
        covariance[self._common, :width] = self._common_covariance
        for indices, own, _ in self._groups:
            covariance[indices, width : width + indices.shape[1]] = own
        return np.append(self._mean, np.zeros(_KNOTS)), covariance

    def updated(
        self, weights: np.ndarray, covariance: np.ndarray, evidence: Evidence
    ) -> tuple[np.ndarray, np.ndarray]:
        design, errors, slopes, drift = evidence
        columns = np.vstack([design.T, (design @ self._walk).T])  # [unknowns, episodes]
        spread = covariance + drift * (self.start()[1] - covariance)
        posterior = self._posterior(spread, columns * np.sqrt(slopes))
        steps = weights[-_KNOTS:]
        unknowns = np.append(weights[:-_KNOTS] - self._mean - self._walk @ steps, steps)
        unknowns += posterior.times(columns @ errors)
        unknowns -= _REVERSION * drift * posterior.times(self._times_prior_precision(unknowns))
        own, steps = unknowns[:-_KNOTS], unknowns[-_KNOTS:]
        weights = np.append(self._mean + own + self._walk @ steps, steps)
        return weights, posterior.covariance(self._shape)

    def _posterior(self, covariance: np.ndarray, columns: np.ndarray) -> "_Posterior":
        """Adds the precision `columns @ columns.T`, where a column is one episode."""
        width, common = len(self._common), columns[self._common]
        blocks = [columns[group.indices] for group in self._groups]
        # An episode in several branches would tie them together. Each takes it as so many times as
        # sharp instead, which by Jensen's inequality keeps their joint step from overshooting.
        sharpness = sum(block.any(axis=1).sum(axis=0) for block in blocks)
        before = np.linalg.inv(covariance[self._common, :width])
        precision, branches = before + common @ common.T, []
        for (indices, _, _), block in zip(self._groups, blocks, strict=True):
            rows = covariance[indices]
            cross, own = rows[..., :width], rows[..., width : width + indices.shape[1]]
            gain = cross @ before
            own_precision = np.linalg.inv(own - gain @ _transposed(cross))
            precision += np.tensordot(gain, own_precision @ gain, ([0, 1], [0, 1]))
            coupling = np.tensordot(block, common, (2, 1)) - own_precision @ gain
            residual = np.linalg.inv(own_precision + (block * sharpness) @ _transposed(block))
            gain = -residual @ coupling
            precision += np.tensordot(coupling, gain, ([0, 1], [0, 1]))
            branches.append((indices, gain, residual))
        return _Posterior(self._common, np.linalg.inv((precision + precision.T) / 2), branches)

    def _times_prior_precision(self, vector: np.ndarray) -> np.ndarray:
        product = np.empty_like(vector)
        product[self._common] = self._common_precision @ vector[self._common]
        for indices, _, precision in self._groups:
            product[indices] = (precision @ vector[indices, None])[..., 0]
        return product


class _Posterior(NamedTuple):
    """A Gaussian in which a branch's unknowns are a gain times the common ones, and a residual."""

    common: np.ndarray  # Their indices.
    common_covariance: np.ndarray
    # For each size of branch: indices, gains [branches, size, common], and residuals' covariances.
    branches: list[tuple[np.ndarray, np.ndarray, np.ndarray]]

    def times(self, vector: np.ndarray) -> np.ndarray:
        """Returns the product of the whole covariance and a vector."""
        product, total = np.empty_like(vector), vector[self.common]
        for indices, gain, _ in self.branches:
            total += np.tensordot(vector[indices], gain, 2)
        product[self.common] = common = self.common_covariance @ total
        for indices, gain, residual in self.branches:
            product[indices] = gain @ common + (residual @ vector[indices, None])[..., 0]
        return product

    def covariance(self, shape: tuple[int, int]) -> np.ndarray:
        """Returns it as `BranchFilter` keeps it."""
        covariance, width = np.zeros(shape), len(self.common)
        covariance[self.common, :width] = self.common_covariance
        for indices, gain, residual in self.branches:
            covariance[indices, :width] = cross = gain @ self.common_covariance
            own = residual + cross @ _transposed(gain)
            covariance[indices, width : width + indices.shape[1]] = (own + _transposed(own)) / 2
        return covariance


def _transposed(matrices: np.ndarray) -> np.ndarray:
    return matrices.swapaxes(-1, -2)
