"""What is recorded of an agent's time in a task."""

from typing import TYPE_CHECKING, Any, NamedTuple, TypeAlias

import numpy as np

if TYPE_CHECKING:  # Reading a stored curve does not need JAX.
    from jaxcur.learners.plan import Evaluation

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


class CurveFault(ValueError):
    """Its message follows the words "the learner"."""

    def __init__(self, message: str, agent: int = 0) -> None:
        super().__init__(message)
        self.agent = agent


def as_curve(given: object) -> Curve:
    if not (isinstance(given, tuple | list) and 2 <= len(given) <= len(Curve._fields)):
        raise CurveFault(f"gave {given!r:.60} and not a jaxcur.Curve")
    return Curve(*given)


def well_formed(
    given: object, length: int, evaluation: "Evaluation | None", leading: tuple[int, ...]
) -> Curve:
    """Returns the curve as arrays of numbers, whose shapes start with `leading`."""
    curve = as_curve(given)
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
    given: object, length: int, evaluation: "Evaluation | None", diverged_before: np.ndarray
) -> Curve:
    """Takes several agents. One that has diverged, now or before, may hold any number."""
    returns, actions, evaluations, diverged = well_formed(
        given, length, evaluation, diverged_before.shape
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


def agent_and_episodes(given: object) -> tuple[Any, Any]:
    """Checks what `train_episodes` gives."""
    if not (isinstance(given, tuple) and len(given) == 2 and given[0] is not None):
        raise CurveFault(f"gave {given!r:.60} from train_episodes, and not (agent, episodes)")
    return given


def one_number(given: Numbers) -> float:
    """Checks what `evaluate` gives."""
    return float(_numbers("a mean return from evaluate", given, ()))


def _refuse(faulty: np.ndarray, excused: np.ndarray, what: str) -> None:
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
