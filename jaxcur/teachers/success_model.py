"""Predicts the agent's chance of a win in any task, and follows it as the agent learns.

The logit is a sum: a weight for each axis's value, a linear function of an item's features, and an
offset of the task's own. All are Gaussian, drift at random, and are tracked by an extended Kalman
filter. An axis's order sets only the prior: values further from the easy end start lower, and
neighbours move together.

A filter holds only constants. It takes the weights and their covariance, and returns new ones.
"""

import dataclasses
import functools
from typing import NamedTuple

import numpy as np

from jaxcur.storage.teacher import saved_as
from jaxcur.tasks.family import Family
from jaxcur.tasks.nesting import Parent

_SAMPLE, _MOST_COMPONENTS = 4096, 128


class ItemFeatures:
    """Items' features at a common scale and a bounded width, without a copy of them all.

    They are standardized. Of wide features, such as embeddings, the principal components are kept.
    """

    def __init__(self, features: np.ndarray) -> None:
        self._features = features
        count = len(features)
        rows = np.random.default_rng(0).choice(count, min(count, _SAMPLE), replace=False)
        sample = features[np.sort(rows)].astype(float)
        self._mean = sample.mean(axis=0)
        deviations = sample.std(axis=0)
        scales = np.divide(1, deviations, np.zeros_like(deviations), where=deviations > 0)
        self._map = np.diag(scales)
        if features.shape[1] > _MOST_COMPONENTS:
            scaled = (sample - self._mean) * scales
            components = np.linalg.eigh(scaled.T @ scaled)[1][:, -_MOST_COMPONENTS:]
            # A component's sign is arbitrary, and a saved teacher needs the same on any machine.
            components *= np.sign(components.sum(axis=0))
            self._map = scales[:, None] * components / max((scaled @ components).std(), 1e-12)
        self.size = self._map.shape[1]

    def of(self, items: np.ndarray) -> np.ndarray:
        """Returns the [count, size] features of the items at these indices."""
        return (self._features[items] - self._mean) @ self._map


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
        """Returns the prior's weights and covariance."""
        return self._mean.copy(), self._covariance.copy()

    def updated(
        self, weights: np.ndarray, covariance: np.ndarray, evidence: Evidence
    ) -> tuple[np.ndarray, np.ndarray]:
        """Returns the weights and their covariance after one step of the Kalman filter."""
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

    indices: np.ndarray  # [branches, size] the indices of each branch's weights
    covariance: np.ndarray  # [branches, size, size] in the prior, without the shared walk
    precision: np.ndarray  # The inverse of `covariance`.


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
        self._mean = prior.mean
        count = len(prior.mean)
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
        covariance = np.zeros(self._shape)
        width = len(self._common)
        covariance[self._common, :width] = self._common_covariance
        for indices, in_branch, _ in self._groups:
            covariance[indices, width : width + indices.shape[1]] = in_branch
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
        residuals, steps = unknowns[:-_KNOTS], unknowns[-_KNOTS:]
        weights = np.append(self._mean + residuals + self._walk @ steps, steps)
        return weights, posterior.covariance(self._shape)

    def _posterior(self, covariance: np.ndarray, columns: np.ndarray) -> "_Posterior":
        """Adds the precision `columns @ columns.T`, where a column is one episode."""
        width = len(self._common)
        common = columns[self._common]
        blocks = [columns[group.indices] for group in self._groups]
        # An episode in several branches would tie them together. Each takes it as so many times as
        # sharp instead, which by Jensen's inequality keeps their joint step from overshooting.
        sharpness = sum(block.any(axis=1).sum(axis=0) for block in blocks)
        before = np.linalg.inv(covariance[self._common, :width])
        precision = before + common @ common.T
        branches = []
        for (indices, _, _), block in zip(self._groups, blocks, strict=True):
            rows = covariance[indices]
            cross, in_branch = rows[..., :width], rows[..., width : width + indices.shape[1]]
            gain = cross @ before
            branch_precision = np.linalg.inv(in_branch - gain @ _transposed(cross))
            precision += np.tensordot(gain, branch_precision @ gain, ([0, 1], [0, 1]))
            coupling = np.tensordot(block, common, (2, 1)) - branch_precision @ gain
            residual = np.linalg.inv(branch_precision + (block * sharpness) @ _transposed(block))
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

    common: np.ndarray  # The indices of the common unknowns.
    common_covariance: np.ndarray
    # For each size of branch: indices, gains [branches, size, common], and residuals' covariances.
    branches: list[tuple[np.ndarray, np.ndarray, np.ndarray]]

    def times(self, vector: np.ndarray) -> np.ndarray:
        """Returns the product of the whole covariance and a vector."""
        product = np.empty_like(vector)
        total = vector[self.common]
        for indices, gain, _ in self.branches:
            total += np.tensordot(vector[indices], gain, 2)
        product[self.common] = common = self.common_covariance @ total
        for indices, gain, residual in self.branches:
            product[indices] = gain @ common + (residual @ vector[indices, None])[..., 0]
        return product

    def covariance(self, shape: tuple[int, int]) -> np.ndarray:
        """Returns the covariance in the layout of `BranchFilter`."""
        covariance = np.zeros(shape)
        width = len(self.common)
        covariance[self.common, :width] = self.common_covariance
        for indices, gain, residual in self.branches:
            covariance[indices, :width] = cross = gain @ self.common_covariance
            in_branch = residual + cross @ _transposed(gain)
            covariance[indices, width : width + indices.shape[1]] = (
                in_branch + _transposed(in_branch)
            ) / 2
        return covariance


def _transposed(matrices: np.ndarray) -> np.ndarray:
    return matrices.swapaxes(-1, -2)


_MOST_BINS, _MOST_CHOICES = 16, 256  # Past these, values share a weight.
_MOST_OFFSETS = 4096  # In a larger family few tasks are met twice, unless they are items.
_MOST_EPISODES = 512  # Of a larger batch, the weights learn from an even sample.
_MOST_DENSE = 128  # With more weights in a choice's branches, each branch is filtered on its own.
# The prior, in logits.
_SLOPE = 6.0  # From the easy end of an axis to the hard one.
_BIAS_VARIANCE = 4.0
_CHOICE_VARIANCE = 4.0
_FEATURE_VARIANCE = 4.0
_AXIS_VARIANCE, _VALUE_VARIANCE = 3.0, 0.05
_SHARED_VARIANCE = 0.6  # For each axis: the more there are, the less is known of any one.
_MOST_POOLED = 12
_TASK_VARIANCE, _ITEM_VARIANCE = 0.3, 6.0
_DRIFT_EPISODES = 2000  # After so many without news of a weight, it is nearly unknown again.
_OFFSET_DRIFT = 0.05  # Likewise, as a share for each batch that has the task.


def sigmoid(logits: np.ndarray) -> np.ndarray:
    return 0.5 + 0.5 * np.tanh(logits / 2)


class SuccessModel:
    """A logistic model of a family's tasks.

    Attributes:
      bins: [axes] the weights that each axis has. Items have none.
      offsets: [3, tasks or items] the offset's mean and variance, and the log length or NaN.
    """

    file_names = saved_as("weights covariance offsets")

    def __init__(self, family: Family) -> None:
        self.family = family
        shape = np.array(family.shape)
        self.is_choice = family.is_choice
        is_item = family.is_item
        most = np.where(self.is_choice, _MOST_CHOICES, _MOST_BINS)
        self.bins = np.where(is_item, 0, np.minimum(shape, most))
        self.firsts = 1 + np.cumsum(self.bins) - self.bins  # The bias comes first.
        self.items = np.flatnonzero(is_item)
        self._long_choices = np.flatnonzero(self.bins == _MOST_CHOICES).tolist()
        features = family.features()
        self._features = {
            axis: ItemFeatures(features[name])
            for axis, name in enumerate(family.axes)
            if name in features
        }
        self._prior = self._made_prior()
        self._feature_weights = slice(1 + self.bins.sum(), len(self._prior.mean))
        is_large = family.is_nested and np.count_nonzero(self._branches() >= 0) > _MOST_DENSE
        self.weights, self.covariance = (self._by_branch if is_large else self._dense).start()
        self._scales = np.where(self.is_choice, 1, (self.bins - 1) / np.maximum(family.top, 1))
        self._variance = _ITEM_VARIANCE if self.items.size else _TASK_VARIANCE
        count = shape[self.items].sum()
        if not count and family.combinations <= _MOST_OFFSETS:
            count = family.size
        # The last is for a task that has none.
        self.offsets = np.tile(np.array([[0], [self._variance], [np.nan]], np.float32), count + 1)
        self.offsets[1, -1] = 0

    @property
    def has_offsets(self) -> bool:
        """Whether each task, or each item, has an offset of its own."""
        return bool(self.offsets.shape[1] > 1)

    def relevance(self) -> np.ndarray:
        """Returns how far the logit varies along each axis of a family without items."""
        return np.array([of_axis.std() for of_axis in np.split(self.weights, self.firsts)[1:]])

    @functools.cached_property
    def _dense(self) -> DenseFilter:
        return DenseFilter(self._prior)

    @functools.cached_property
    def _by_branch(self) -> BranchFilter:
        return BranchFilter(self._prior, self._branches())

    def _made_prior(self) -> Prior:
        axis = np.repeat(np.arange(len(self.bins)), self.bins)
        tops, is_choice = np.maximum(self.bins - 1, 1)[axis], self.is_choice[axis]
        starts = self.family.starts / np.maximum(self.family.top, 1)
        away = (1 + np.arange(len(axis)) - self.firsts[axis]) / tops - starts[axis]
        away *= ~is_choice / np.maximum(starts, 1 - starts)[axis]
        sizes = [features.size for features in self._features.values()]
        variances = [
            _BIAS_VARIANCE,
            *np.where(is_choice, _CHOICE_VARIANCE, _VALUE_VARIANCE),
            *(_FEATURE_VARIANCE / size for size in sizes for _ in range(size)),
        ]
        others = 1, sum(sizes)  # The bias before the values' weights, and the features' after.
        return Prior(
            mean=np.concatenate([[1], -_SLOPE * abs(away), np.zeros(sum(sizes))]),
            variance=np.array(variances),
            axis=np.pad(axis, others),
            away=np.pad(away, others),
            axis_variance=_AXIS_VARIANCE,
            shared_variance=_SHARED_VARIANCE * min(len(set(axis[away != 0])), _MOST_POOLED),
        )

    def _branches(self) -> np.ndarray:
        """Returns a number for the branch of a nested choice that each weight is in, or -1."""
        parents = self.family.parents
        choices = {parent[0] for parent in parents if parent}
        numbers = dict[Parent, int]()

        def number(branch: Parent) -> int:
            return numbers.setdefault(branch, len(numbers)) if branch else -1

        of_values = [
            number((axis, position) if axis in choices else parents[axis])
            for axis, bins in enumerate(self.bins)
            for position in range(bins)
        ]
        of_features = [
            number(parents[axis])
            for axis, features in self._features.items()
            for _ in range(features.size)
        ]
        return np.array([-1, *of_values, *of_features])

    def _cells(self, places: np.ndarray) -> np.ndarray:
        """Returns [count, axes] indices of weights. 0 stands for none."""
        bins = (places * self._scales + 0.5).astype(np.intp)
        for axis in self._long_choices:
            bins[:, axis] %= _MOST_CHOICES
        bins += self.firsts
        if not (self.items.size or self.family.is_nested or self._long_choices):
            return bins
        return (self.family.present(places) & (self.bins > 0)) * bins

    def _item_columns(self, places: np.ndarray) -> np.ndarray:
        """Returns the [count, features] standardized features of each task's items."""
        present = self.family.present(places)
        columns = [np.empty((len(places), 0))]
        for axis, features in self._features.items():
            columns.append(present[:, axis, None] * features.of(places[:, axis].astype(np.intp)))
        return np.hstack(columns)

    def offset_index(self, places: np.ndarray) -> np.ndarray:
        """Returns each task's column in `offsets`, which is the last for a task that has none."""
        index = np.full(len(places), self.offsets.shape[1] - 1)
        first = 0
        if not self.items.size:
            return self.family.index(places) if self.has_offsets else index
        for axis, present in zip(
            self.items, self.family.present(places).T[self.items], strict=True
        ):
            index[present] = first + places[present, axis]
            first += self.family.shape[axis]
        return index

    def logits(self, places: np.ndarray, axes: np.ndarray | None = None) -> np.ndarray:
        """Returns each task's mean logit without its offset, from all axes or the masked `axes`."""
        cells = self._cells(places)
        of_values = np.append(0, self.weights[1:])[cells if axes is None else cells[:, axes]]
        logits = self.weights[0] + of_values @ np.ones(of_values.shape[1])
        if self._features:
            logits += self._item_columns(places) @ self.weights[self._feature_weights]
        return logits

    def predicted(self, places: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Returns each task's chance p, and the expectation of p(1 - p), by MacKay's formula."""
        offsets, variances, _ = self.offsets[:, self.offset_index(places)]
        factors = (1 + np.pi / 8 * variances) ** -0.5
        chances = sigmoid(factors * (self.logits(places) + offsets))
        return chances, factors * chances * (1 - chances)

    def update(self, places: np.ndarray, scores: np.ndarray, steps: np.ndarray) -> None:
        """Learns from [episodes, axes] places, and the episodes' scores and steps."""
        sample = slice(None, None, -(-len(places) // _MOST_EPISODES))
        drift = -np.expm1(-len(places[sample]) / _DRIFT_EPISODES)
        if not self.has_offsets:
            self._update_weights(
                places[sample], *self._errors(places[sample], scores[sample]), drift
            )
            return
        errors, slopes = self._errors(places, scores)
        columns, inverse, counts = np.unique(
            self.offset_index(places), return_inverse=True, return_counts=True
        )
        offsets, variances, lengths = self.offsets[:, columns].astype(float)
        has_offset = columns < self.offsets.shape[1] - 1
        variances += _OFFSET_DRIFT * (has_offset * self._variance - variances)
        # The episodes of one task share its offset, so together they say less of the weights.
        shrinking = 1 / (1 + variances * np.bincount(inverse, slopes))
        before = self.logits(places)
        shares = shrinking[inverse[sample]] * sample.step
        self._update_weights(
            places[sample], shares * errors[sample], shares * slopes[sample], drift
        )
        left = errors - slopes * (self.logits(places) - before)
        offsets += variances * shrinking * np.bincount(inverse, left)
        means = np.log(np.bincount(inverse, np.maximum(steps, 1)) / counts)
        lengths = np.where(np.isnan(lengths), means, means + 0.9**counts * (lengths - means))
        self.offsets[:, columns] = (
            offsets,
            variances * shrinking,
            np.where(has_offset, lengths, np.nan),
        )

    def _errors(self, places: np.ndarray, scores: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Returns the scores less their predictions, and the slopes of those predictions."""
        chances, slopes = self.predicted(places)
        # After a surprise the slope at the old mean is too flat, and a full step would overshoot.
        errors = scores - chances
        return errors, np.maximum(np.maximum(slopes, 0.02), 0.3 * abs(errors))

    def _update_weights(
        self, places: np.ndarray, errors: np.ndarray, slopes: np.ndarray, drift: float
    ) -> None:
        design = np.zeros((len(places), len(self._prior.mean)), np.float32)
        design[np.arange(len(places))[:, None], self._cells(places)] = design[:, :1] = 1
        if self._features:
            design[:, self._feature_weights] = self._item_columns(places)
        # The state decides, since a file of format 2 has the whole covariance of any family.
        is_dense = len(self.weights) == len(self._prior.mean)
        self.weights, self.covariance = (self._dense if is_dense else self._by_branch).updated(
            self.weights, self.covariance, Evidence(design, errors, slopes, drift)
        )
