"""What is recorded of an agent's time in a task."""

from typing import Any, NamedTuple, TypeAlias

Numbers: TypeAlias = Any  # A list, or an array of any library: a user's learner chooses.


class Curve(NamedTuple):
    """One agent's time in a task or, with a leading axis on every field, that of several trials."""

    returns: Numbers  # [episodes] undiscounted
    actions: Numbers  # [episodes] steps taken while learning
    evaluations: Numbers = None  # [phases] mean greedy return, if phases were asked for
    diverged: Numbers = False  # [] a run marked so is reported and never ranked


def split_curve(curve: Curve, count: int) -> list[Curve]:
    """Undoes `join_curves` for curves of equally many trials."""
    fields = [[x] * count if x is None else x.reshape(count, -1, *x.shape[1:]) for x in curve]
    return list(map(Curve, *fields))
