"""The best curriculum so far, in a search that gives curricula different numbers of trials."""

from collections.abc import Iterable, Mapping

from jaxcur.search.space import Curriculum, Space


class Leader:
    """Follows the best of the curricula that have at least half as many trials as any other.

    The mean of fewer trials is mostly luck. Most trials need only one comparison, with the leader,
    so a long search does not sort all of its curricula after each trial.

    Args:
      space: Decides between curricula with equal means.
      means: Each curriculum's current mean, which the caller keeps up to date.
    """

    def __init__(self, space: Space, means: Mapping[Curriculum, float]) -> None:
        self._space = space
        self._means = means
        self._most_trials = 0
        self._contenders: dict[Curriculum, int] = {}  # Each contender's number of trials.
        self._leader: Curriculum = ()

    def after_trial(self, curriculum: Curriculum, trials: int) -> Curriculum | None:
        """Takes a curriculum whose mean has changed, and the number of trials in that mean.

        Returns:
          The leader, or None if this curriculum has too few trials to count.
        """
        if 2 * trials < self._most_trials:
            return None
        self._contenders[curriculum] = trials
        if trials > self._most_trials:
            self._most_trials = trials
            self._contenders = {c: n for c, n in self._contenders.items() if 2 * n >= trials}
        if curriculum != self._leader and self._leader in self._contenders:
            self._leader = self._best([self._leader, curriculum])
        else:
            self._leader = self._best(self._contenders)
        return self._leader

    def _best(self, curricula: Iterable[Curriculum]) -> Curriculum:
        return self._space.ranked({c: self._means[c] for c in curricula}, most=1)[0]
