"""What is recorded of an agent's time in a task."""

from typing import Any, NamedTuple, TypeAlias

Numbers: TypeAlias = Any  # A list, or an array of any library: a user's learner chooses.


class Curve(NamedTuple):
    """The learning curve of one agent in one task, as a learner's `train` returns it.

    Each field may be a list or an array of any library. From `Learner.train`, every field has a
    further leading axis of trials.

    Attributes:
      returns: [episodes] the undiscounted return of each training episode.
      actions: [episodes] how many steps each training episode took.
      evaluations: [phases] the mean greedy return of each evaluation phase, or None if there were
        no evaluations. Without them, only jumpstart and regret have values.
      diverged: [] whether the agent's weights have diverged. Such a run is reported, and is never
        ranked.
    """

    returns: Numbers
    actions: Numbers
    evaluations: Numbers = None
    diverged: Numbers = False


def split_curve(curve: Curve, count: int) -> list[Curve]:
    """Cuts a curve along its leading axis into `count` curves of equally many trials."""
    fields = [[x] * count if x is None else x.reshape(count, -1, *x.shape[1:]) for x in curve]
    return list(map(Curve, *fields))
