"""Items' features at a common scale and a bounded width, without a copy of them all."""

import numpy as np

_SAMPLE, _MOST_COMPONENTS = 4096, 128


class ItemFeatures:
    """Standardizes them. Of wide ones, such as embeddings, it keeps the principal components."""

    def __init__(self, features: np.ndarray) -> None:
        self._features, count = features, len(features)
        rows = np.random.default_rng(0).choice(count, min(count, _SAMPLE), replace=False)
        sample = features[np.sort(rows)].astype(float)
        self._mean, deviations = sample.mean(axis=0), sample.std(axis=0)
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
        return (self._features[items] - self._mean) @ self._map
