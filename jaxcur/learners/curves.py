"""A learning curve, and the checks on what a learner returns before any metric is computed."""

from typing import Any, NamedTuple, TypeAlias

import numpy as np

Numbers: TypeAlias = Any  # A list, or an array of any library: a user's learner chooses.


class Evaluation(NamedTuple):
    """Training is evaluated on `episodes` episodes at each multiple of `every`, and at its end."""

    every: int
    episodes: int

    def phases(self, task_episodes: int) -> int:
        """Returns how many evaluations a task of so many episodes has."""
        return -(-task_episodes // self.every)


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


class CurveFault(ValueError):
    """A learner has returned something malformed. The message follows the words "the learner".

    Attributes:
      agent: The index of the agent at fault, within its batch.
    """

    def __init__(self, message: str, agent: int = 0) -> None:
        super().__init__(message)
        self.agent = agent


def as_curve(returned: object) -> Curve:
    """Returns a tuple or a list as a `Curve`, or raises a `CurveFault`."""
    if not (isinstance(returned, tuple | list) and 2 <= len(returned) <= len(Curve._fields)):
        raise CurveFault(f"gave {returned!r:.60} and not a jaxcur.Curve")
    return Curve(*returned)


def well_formed(
    returned: object, length: int, evaluation: Evaluation | None, leading: tuple[int, ...]
) -> Curve:
    """Returns a learner's curve as arrays of numbers, or raises a `CurveFault`.

    Args:
      returned: What the learner gave as a curve.
      length: The number of episodes that it trained for.
      evaluation: When it was asked to evaluate, if at all.
      leading: The shape that every field begins with: () for one agent, or (agents,).
    """
    curve = as_curve(returned)
    evaluated = evaluation and curve.evaluations is not None
    phases = (*leading, evaluation.phases(length) if evaluation else 0)
    diverged = _numbers("diverged", curve.diverged, leading if np.ndim(curve.diverged) else ())
    return Curve(
        returns=_numbers("returns", curve.returns, (*leading, length)),
        actions=_numbers("actions", curve.actions, (*leading, length)),
        evaluations=_numbers("evaluations", curve.evaluations, phases) if evaluated else None,
        diverged=diverged.astype(bool) if diverged.ndim else np.full(leading, diverged, bool),
    )


def checked_curve(
    returned: object, length: int, evaluation: Evaluation | None, diverged_before: np.ndarray
) -> Curve:
    """Like `well_formed` for several agents, but also checks the numbers.

    An agent that has diverged, in this stage or as the [agents] flags `diverged_before` say, may
    hold any number.
    """
    returns, actions, evaluations, diverged = well_formed(
        returned, length, evaluation, diverged_before.shape
    )
    diverged = diverged | diverged_before
    uncountable = actions < 0
    if actions.dtype.kind == "f":
        uncountable |= ~np.isfinite(actions) | (actions != np.rint(actions))
    _refuse(uncountable, diverged, "actions that are not whole numbers, 0 or more")
    _refuse(~np.isfinite(returns), diverged, "NaN or infinite returns")
    if evaluations is not None:
        _refuse(~np.isfinite(evaluations), diverged, "NaN or infinite evaluations")
    actions = np.where(uncountable, 0, actions) if diverged.any() else actions
    return Curve(returns, actions, evaluations, diverged)


def agent_and_episodes(returned: object) -> tuple[Any, Any]:
    """Returns the pair that a user's `train_episodes` gave, or raises a `CurveFault`."""
    if not (isinstance(returned, tuple) and len(returned) == 2 and returned[0] is not None):
        raise CurveFault(f"gave {returned!r:.60} from train_episodes, and not (agent, episodes)")
    return returned


def one_number(returned: Numbers) -> float:
    """Returns the mean return that a user's `evaluate` gave, or raises a `CurveFault`."""
    return float(_numbers("a mean return from evaluate", returned, ()))


def _refuse(faulty: np.ndarray, excused: np.ndarray, what: str) -> None:
    """Raises for the first [agents, index] entry that is faulty, unless its agent is excused."""
    if faulty.any():
        for agent, index in np.argwhere(faulty & ~excused[:, None]):
            raise CurveFault(f"gave {what}, first at index {index}", int(agent))


def _numbers(name: str, values: Numbers, shape: tuple[int, ...]) -> np.ndarray:
    try:
        array = np.asarray(values)
    except ValueError:
        raise CurveFault(f"gave {name} whose parts differ in length") from None
    if not np.can_cast(array.dtype, np.longdouble):
        raise CurveFault(f"gave {name} that are not all numbers: {values!r:.60}")
    if array.shape != shape:
        raise CurveFault(f"gave {name} of shape {array.shape} and not {shape}")
    return array
