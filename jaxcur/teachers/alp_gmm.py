"""ALP-GMM (Portelas and others, 2019): Gaussians over tasks and their learning progress."""

import numpy as np

from jaxcur.errors import import_extra
from jaxcur.storage.teacher import saved_as
from jaxcur.tasks.family import Family
from jaxcur.teachers.method import TeachingMethod


class AlpGmm(TeachingMethod):
    """Draws tasks from Gaussians, in proportion to each Gaussian's absolute learning progress.

    It works on *points*, which are places scaled to between 0 and 1.
    """

    window = 250  # The episodes between fits, and in each.
    most_gaussians = 10
    uniform_share = 0.2
    remembered = 4096  # Episodes, among which the nearest earlier task is found.
    file_names = saved_as(
        "points scores progress since_fit fits means covariances "
        "window most_gaussians uniform_share remembered"
    )

    def __init__(self, family: Family) -> None:
        super().__init__(family)
        import_extra("sklearn", "alp_gmm")
        axes = len(family.shape)
        self._scale = np.maximum(family.top, 1)
        self.points = np.empty((0, axes))
        self.scores = np.empty(0)
        self.progress = np.empty(0)
        self.since_fit = self.fits = 0
        self.means = np.empty((0, axes + 1))
        self.covariances = np.empty((0, axes, axes))

    def update(self, places: np.ndarray, scores: np.ndarray, steps: np.ndarray) -> None:
        first = len(self.scores)
        self.points = np.concatenate([self.points, places / self._scale])
        self.scores = np.append(self.scores, scores)
        self.since_fit += len(scores)
        fitted = range(max(first, len(self.scores) - self.window), len(self.scores))
        self.progress = np.append(self.progress, list(map(self._progress, fitted)))[-self.window :]
        self.points, self.scores = self.points[-self.remembered :], self.scores[-self.remembered :]
        if self.since_fit >= self.window:
            self._fit()

    def _progress(self, episode: int) -> float:
        """Returns how far an episode's score is from that of the latest nearest earlier task."""
        if not episode:
            return 0
        distances = ((self.points[:episode][::-1] - self.points[episode]) ** 2).sum(axis=1)
        return abs(self.scores[episode] - self.scores[episode - 1 - distances.argmin()])

    def _fit(self) -> None:
        """Fits mixtures of several sizes to the latest episodes, and keeps the best by AIC."""
        from sklearn.mixture import GaussianMixture
        from threadpoolctl import threadpool_limits

        self.since_fit = 0
        self.fits += 1
        points = self.points[-self.window :]
        rng = np.random.default_rng(self.fits)
        # Gaussians would collapse onto the few values of a list, so each stands for those near it.
        on_grid = np.isclose(points * self._scale, np.rint(points * self._scale)).all(axis=0)
        points = points + on_grid * rng.uniform(-0.5, 0.5, points.shape) / self._scale
        data = np.column_stack([points, self.progress])
        sizes = range(2, self.most_gaussians + 1)
        # On so few points, BLAS threads only wait for cores that the learner is using.
        with threadpool_limits(1):
            fits = [GaussianMixture(size, random_state=self.fits).fit(data) for size in sizes]
            best = min(fits, key=lambda fit: fit.aic(data))
        self.means = best.means_
        self.covariances = best.covariances_[:, :-1, :-1]

    def propose(self, count: int, rng: np.random.Generator) -> np.ndarray:
        axes = len(self.family.shape)
        places = np.where(
            self.family.is_range,
            rng.uniform(0, self.family.top, (count, axes)),
            rng.integers(self.family.shape, size=(count, axes)),
        )
        if not len(self.means):
            return places
        progress = np.maximum(self.means[:, -1], 1e-12)
        chosen = rng.choice(len(progress), count, p=progress / progress.sum())
        noise = np.linalg.cholesky(self.covariances)[chosen] @ rng.normal(size=(count, axes, 1))
        drawn = np.clip((self.means[chosen, :-1] + noise[..., 0]) * self._scale, 0, self.family.top)
        return np.where(rng.random((count, 1)) < self.uniform_share, places, drawn)
