"""Says in words how far a teacher has come, and where it is stuck."""

import dataclasses

import numpy as np

from jaxcur.teachers.history import History

_ENOUGH_EPISODES, _EPISODES_FOR_A_WIN, _LOW, _HIGH = 20, 10, 0.05, 0.7


@dataclasses.dataclass(frozen=True, repr=False)
class Status:
    """It prints as a few sentences.

    Attributes:
      final_score: The recent mean score in the final task, or NaN if it has not been tried.
      scores: The recent mean score at each value that has been tried, by axis and value's label.
      is_won: Whether enough recent episodes show that the final task is mostly won.
      explanation: How far the agent has come, or where it is stuck.
    """

    episodes: int
    final_score: float
    scores: dict[str, dict[str, float]]
    explanation: str
    is_won: bool

    def __repr__(self) -> str:
        return f"After {self.episodes:,} episodes: {self.explanation}"


def status_of(history: History, *, knows_wins: bool = True) -> Status:
    """Unless it `knows_wins`, a score only compares an episode with the others in its task."""
    recent, scores = history.recent_scores(), {}
    for axis, name in enumerate(history.family.axes):
        pairs = zip(
            history.axis_labels(axis), recent[history.axis_rows(axis)].tolist(), strict=True
        )
        scores[name] = {label: score for label, score in pairs if not np.isnan(score)}
    final = float(recent[history.final_row])
    count = history.recent[0, history.final_row]
    # Two standard errors above a half, at the greatest spread that scores can have.
    is_high = bool(count >= _EPISODES_FOR_A_WIN and final >= max(_HIGH, 0.5 + count**-0.5))
    explanation = _explanation(history, scores, final, is_high, knows_wins)
    return Status(history.episodes, final, scores, explanation, is_high and knows_wins)


def _explanation(
    history: History,
    scores: dict[str, dict[str, float]],
    final: float,
    is_high: bool,
    knows_wins: bool,
) -> str:
    if history.episodes < _ENOUGH_EPISODES:
        return "It is too early to say how the agent is doing."
    episodes, total, _ = history.sums.sum(axis=1)
    tried = f"has a recent score of {final:.2f}" if episodes[history.final_row] else "is untried"
    if is_high and knows_wins:
        return f"The final task is mostly won: it {tried}."
    if is_high:
        return "The final task is near its best returns so far. Only a threshold can tell a win."
    if final >= _HIGH:
        return f"The final task {tried}, from too few episodes to call it won."
    best = max(score for axis in scores.values() for score in axis.values())
    if best < _LOW and not history.recent_scores()[history.easiest_row] >= _LOW:
        easiest, count = (
            history.family.describe(history.family.easiest_place),
            episodes[history.easiest_row],
        )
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
    return " ".join([f"The final task {tried}.", *_obstacles(history, scores)])


def _obstacles(history: History, scores: dict[str, dict[str, float]]) -> list[str]:
    """Names the steepest fall in score between neighbouring values, and what is still untried."""
    falls = [
        (own[easier] - own[harder], name, easier, harder)
        for name, own in scores.items()
        for easier, harder in zip(own, list(own)[1:], strict=False)
    ]
    said = []
    if falls and (steepest := max(falls))[0] > 0.2:
        _, name, easier, harder = steepest
        said.append(
            f"The hardest step is on {name}, from {easier} (score {scores[name][easier]:.2f}) to "
            f"{harder} ({scores[name][harder]:.2f}). A value between them may help."
        )
    reached = {name: list(own)[-1] for name, own in scores.items()}
    ends = [history.axis_labels(axis)[-1] for axis in range(len(scores))]
    if short := [
        f"{n}={at}" for (n, at), end in zip(reached.items(), ends, strict=True) if at != end
    ]:
        said.append(f"It has come no further than {', '.join(short)}.")
    return said or ["No one axis stands out, so more training or a stronger learner may help."]
