"""Says in words how far a teacher has come, and where it is stuck."""

import dataclasses
import itertools

import numpy as np

from jaxcur.tasks.axes import Items
from jaxcur.teachers.falls import Fall, find_fall
from jaxcur.teachers.history import History

_ENOUGH_EPISODES, _EPISODES_FOR_A_WIN, _LOW, _HIGH = 20, 10, 0.05, 0.7
_MOST_NAMED = 32


@dataclasses.dataclass(frozen=True, repr=False)
class Status:
    """It prints as a few sentences.

    Attributes:
      final_score: The recent mean score in the target, or NaN if it has not been tried. In a target
        of many tasks, it is of those that the teacher chose, and no held-out evaluation.
      scores: The recent mean score at each value that has been tried, by axis and value's label.
      worst: For each axis, the label of the value with the lowest recent score.
      is_won: Whether enough recent episodes show that the target is mostly won.
      may_be_misled: Whether the target's score has clearly fallen, and is not mostly won, while the
        easier variants are being won. The variants may then teach what fails in the target. It is
        False where scores are only rescaled returns, since those fall whenever the best one rises.
      explanation: How far the agent has come, or where it is stuck.
    """

    episodes: int
    final_score: float
    scores: dict[str, dict[str, float]]
    explanation: str
    is_won: bool
    worst: dict[str, str]
    may_be_misled: bool

    def __repr__(self) -> str:
        return f"After {self.episodes:,} episodes: {self.explanation}"


def status_of(
    history: History, *, knows_wins: bool = True, counts_successes: bool = False
) -> Status:
    """Returns what the history shows.

    Args:
      history: What the teacher has been told.
      knows_wins: Whether a high score is a win. Otherwise a score only compares an episode with
        the others in its task so far.
      counts_successes: Whether scores are now the environment's reports of success.
    """
    scores, final = _by_label(history, history.recent_scores()), _target_score(history)
    # Only in the target do values meet on equal terms: elsewhere, a hard kind has easier levels.
    in_target = _by_label(history, history.recent_scores(in_target=True))
    compared = {
        name: in_target[name] if len(in_target[name]) == len(own) else own
        for name, own in scores.items()
        if own
    }
    worst = {name: min(own, key=own.__getitem__) for name, own in compared.items()}
    count = history.recent[0, history.final_row]
    # Two standard errors above a half, at the greatest spread that scores can have.
    is_high = bool(count >= _EPISODES_FOR_A_WIN and final >= max(_HIGH, 0.5 + count**-0.5))
    fall = None
    if knows_wins and not is_high:
        fall = find_fall(history, counts_successes=counts_successes)
    if fall:
        explanation = _fall_explanation(history, fall)
    else:
        explanation = _explanation(history, scores, final, is_high, knows_wins)
    if history.episodes >= _ENOUGH_EPISODES and not history.family.target.is_one_task:
        explanation += _worst_values(history, {n: (at, compared[n][at]) for n, at in worst.items()})
    return Status(
        episodes=history.episodes,
        final_score=final,
        scores=scores,
        explanation=explanation,
        is_won=is_high and knows_wins,
        worst=worst,
        may_be_misled=fall is not None,
    )


def _by_label(history: History, recent: np.ndarray) -> dict[str, dict[str, float]]:
    scores = {}
    for axis, name in enumerate(history.family.axes):
        own = recent[history.axis_rows(axis)].tolist()
        pairs = zip(history.axis_labels(axis), own, strict=True)
        scores[name] = {label: score for label, score in pairs if not np.isnan(score)}
    return scores


def _target_score(history: History) -> float:
    """A teacher may keep to a target's easy part. So values count as in it, and untried as lost."""
    family, scores = history.family, [history.recent_scores()[history.final_row]]
    recent = np.nan_to_num(history.recent_scores(in_target=True))
    for axis in np.flatnonzero(~family.is_ordered).tolist():
        if not family.parents[axis]:
            scores.append(recent[history.axis_rows(axis)] @ history.target_shares(axis))
    return float(np.min(scores))


def _worst_values(history: History, worst: dict[str, tuple[str, float]]) -> str:
    """An item's index says nothing, so items are left out."""
    shown = [name for name in worst if not isinstance(history.family.axes[name], Items)]
    shown.sort(key=lambda name: worst[name][1])
    parts = [f"{name}={worst[name][0]} ({worst[name][1]:.2f})" for name in shown[:_MOST_NAMED]]
    more = ", …" * bool(shown[_MOST_NAMED:])
    subject = "values are" if parts[1:] else "value is"
    return f" The worst {subject} {', '.join(parts)}{more}." if parts else ""


def _fall_explanation(history: History, fall: Fall) -> str:
    target = "the final task" if history.family.target.is_one_task else "the target"
    return (
        f"The score in {target} has fallen from {fall.earlier:.2f} to {fall.recent:.2f}, while the "
        f"easier variants score {fall.variants:.2f}. They may be misleading the agent. Train on "
        f"{target} alone, with the teacher none, and compare. If that does better, let the agent "
        "observe which variant it is in, or drop the variants that call for other actions."
    )


def _explanation(
    history: History,
    scores: dict[str, dict[str, float]],
    final: float,
    is_high: bool,
    knows_wins: bool,
) -> str:
    if history.episodes < _ENOUGH_EPISODES:
        return "It is too early to say how the agent is doing."
    target = "The final task" if history.family.target.is_one_task else "The target"
    episodes, total, _ = history.sums.sum(axis=1)
    tried = f"has a recent score of {final:.2f}" if episodes[history.final_row] else "is untried"
    if is_high and knows_wins:
        return f"{target} is mostly won: it {tried}."
    if is_high:
        return f"{target} is near its best returns so far. Only a threshold can tell a win."
    if final >= _HIGH:
        return f"{target} {tried}, from too few episodes to call it won."
    best = max(score for axis in scores.values() for score in axis.values())
    if best < _LOW and not history.recent_scores()[history.easiest_row] >= _LOW:
        if not (history.family.is_ordered | history.family.is_range).any():
            return "Hardly any task is won. Add easier ones, or check the score and the learner."
        easiest = history.family.describe(history.family.easiest_place)
        count = episodes[history.easiest_row]
        if not count:
            return (
                f"Nothing is being won, and the easiest task ({easiest}) has not been tried. "
                "A teacher that starts there, such as auto, may help."
            )
        how = "hardly ever" if total[history.easiest_row] else "never"
        return (
            f"Even the easiest task ({easiest}) is {how} won, in {count:,.0f} episodes. Add easier "
            "values, or check the score and the learner."
        )
    return " ".join([f"{target} {tried}.", *_obstacles(history, scores)])


def _obstacles(history: History, scores: dict[str, dict[str, float]]) -> list[str]:
    """Names the steepest fall in score between neighbouring values, and what is still untried."""
    family = history.family
    ends = {
        name: history.axis_labels(axis)[-1]
        for axis, name in enumerate(family.axes)
        if family.is_ordered[axis] and scores[name]
    }
    falls = [
        (scores[name][easier] - scores[name][harder], name, easier, harder)
        for name in ends
        for easier, harder in itertools.pairwise(scores[name])
    ]
    said = []
    if falls and (steepest := max(falls))[0] > 0.2:
        _, name, easier, harder = steepest
        said.append(
            f"The hardest step is on {name}, from {easier} (score {scores[name][easier]:.2f}) to "
            f"{harder} ({scores[name][harder]:.2f}). A value between them may help."
        )
    reached = {name: list(scores[name])[-1] for name in ends}
    if short := [f"{name}={at}" for name, at in reached.items() if at != ends[name]]:
        said.append(f"It has come no further than {', '.join(short[:_MOST_NAMED])}.")
    if said or not family.target.is_one_task:
        return said
    if history.recent_scores()[history.axis_rows(0)][-1] >= _HIGH:
        return ["The tasks around it are mostly won."]
    return ["No one axis stands out, so more training or a stronger learner may help."]
