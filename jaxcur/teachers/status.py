"""Says in words how far an agent has come under a teacher, and where the agent is stuck.

`find_fall` looks for negative transfer: a fall in the target's score while the easier variants are
won. It compares the latest periods of a `History` with every earlier stretch of periods. A
*comparison* is one such pair of an earlier and a recent stretch.
"""

import dataclasses
import itertools
from typing import NamedTuple

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from jaxcur.tasks.axes import Interval, Items
from jaxcur.teachers.history import History

# In periods, of which a run fills 32 to 64. Shorter stretches would catch a learner's passing dips.
_STRETCHES = (4, 8, 16, 32)
_LEAST_FALL = 0.2
_LEAST_SWINGS = 7.0  # A fall has to be this many times the usual swing of the target's score.
# The square of 4.5 standard errors, since there are hundreds of comparisons at each of many calls.
_LEAST_EVIDENCE = 20.0
_WON = 0.7  # The easier variants have to score this much.
_VARIANT_EPISODES = 20  # The fewest episodes of easier variants in a recent stretch.
_EPISODES_FOR_A_VALUE = 10  # With so many, an easier value counts fully in the variants' score.


class Fall(NamedTuple):
    """Mean scores: the target's before and after its fall, and the easier variants' after it."""

    earlier: float
    recent: float
    variants: float


class _Scores(NamedTuple):
    """For each comparison, a mean score and the number of episodes that it is worth."""

    mean: np.ndarray
    episodes: np.ndarray


def find_fall(history: History, *, counts_successes: bool = False) -> Fall | None:
    """Returns the clearest fall that neither chance nor the teacher's choice of tasks explains.

    Args:
      history: Its scores have to keep their meaning over time, and a high one has to be a win.
      counts_successes: Whether scores are the environment's reports of success. Returns stood in
        until the first report, so periods that hold a fraction of a win are left out.
    """
    sums = history.sums[:2, : -(-history.steps // history.period)]
    if counts_successes:
        has_fraction = (sums[1] % 1 > 0).any(axis=1)
        sums = sums[:, np.flatnonzero(has_fraction).max(initial=-1) + 1 :]
    if sums.shape[1] < 2 * min(_STRETCHES):
        return None
    # A stretch without the episodes in question gets NaN, which passes none of the tests.
    with np.errstate(invalid="ignore", divide="ignore"):
        variants = _variants_score(history, sums[:, -min(_STRETCHES) :].sum(axis=1))
        if not variants >= _WON:
            return None
        before, after = _comparisons(sums)
        earlier, recent, latest = _in_same_tasks(history, before, after)
        is_fall = _is_clearly_lower(recent, earlier)
        in_variants = _all_episodes(history, after[0]) - after[0, :, history.final_row]
        is_fall &= in_variants >= _VARIANT_EPISODES
        is_fall &= earlier.mean - recent.mean >= _LEAST_SWINGS * _usual_swing(history, sums)
        is_fall &= latest <= earlier.mean - _LEAST_FALL / 2  # Otherwise the score has recovered.
        if not (history.family.target.is_one_task or history.tasks):
            is_fall &= _is_clearly_lower(_best_part(history, before, after), earlier)
    if not is_fall.any():
        return None
    clearest = np.where(is_fall, _evidence(earlier, recent), 0).argmax()
    return Fall(float(earlier.mean[clearest]), float(recent.mean[clearest]), variants)


def _comparisons(sums: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Returns [2, comparisons, rows] episodes and scores, of the earlier and recent stretches."""
    periods = sums.shape[1]
    starts, ends, recent_starts = np.transpose(
        [
            (start, start + length, periods - recent_length)
            for recent_length in _STRETCHES
            for length in _STRETCHES
            for start in range(0, periods - recent_length - length + 1, length // 4)
        ]
    )
    totals = np.concatenate([np.zeros_like(sums[:, :1]), sums.cumsum(axis=1)], axis=1)
    return totals[:, ends] - totals[:, starts], totals[:, -1:] - totals[:, recent_starts]


def _usual_swing(history: History, sums: np.ndarray) -> float:
    """How far the target's score in a short stretch usually is from the mean of its neighbours'.

    A learner gets better and worse from one update to the next, and however many episodes measure
    such a swing, it is no fall. A trend does not raise this median, and nor does one sudden change.
    """
    length = min(_STRETCHES)
    windows = sliding_window_view(sums[..., history.final_row], length, axis=1)
    episodes, scores = windows.sum(axis=2)
    means = scores / episodes
    swings = abs(means[length:-length] - (means[: -2 * length] + means[2 * length :]) / 2)
    swings = swings[~np.isnan(swings)]
    return float(np.median(swings)) if swings.size else 0.0


def _variants_score(history: History, sums: np.ndarray) -> float:
    """Returns the mean score at the easier values, from [2, rows] episodes and scores.

    The values count alike, since a teacher dwells on those that are won only half of the time.
    """
    is_easier = np.zeros(sums.shape[1], bool)
    for axis in np.flatnonzero(history.family.is_ordered).tolist():
        is_easier[history.axis_rows(axis)][:-1] = True
    episodes, scores = sums[:, is_easier]
    weights = np.minimum(episodes, _EPISODES_FOR_A_VALUE)
    return float(np.nansum(weights * scores / episodes) / weights.sum())


def _all_episodes(history: History, episodes: np.ndarray) -> np.ndarray:
    """Sums [comparisons, rows] episodes over the first axis's rows, since every task has one."""
    return episodes[:, history.axis_rows(0)].sum(axis=1)


def _in_same_tasks(
    history: History, before: np.ndarray, after: np.ndarray
) -> tuple[_Scores, _Scores, np.ndarray]:
    """Returns the target's scores in both stretches, and its mean in the very latest episodes.

    Where the history has a row for each task, a task has the same weight in all three, which is
    Mantel and Haenszel's. So it does not matter which tasks the teacher preferred when.
    """
    family = history.family
    rows = np.array([history.final_row])
    if history.tasks:
        rows = history.task_rows.start + np.flatnonzero(family.target.holds(family.grid))
    before, after = before[..., rows], after[..., rows]
    weights = 1 / (1 / before[0] + 1 / after[0])
    weights /= weights.sum(axis=1, keepdims=True)

    def weighted(episodes: np.ndarray, scores: np.ndarray) -> _Scores:
        per_episode = weights / np.maximum(episodes, 1)
        return _Scores((per_episode * scores).sum(axis=1), 1 / (per_episode * weights).sum(axis=1))

    latest = weights @ np.nan_to_num(history.recent_scores()[rows])
    return weighted(*before), weighted(*after), latest


def _best_part(history: History, before: np.ndarray, after: np.ndarray) -> _Scores:
    """Estimates the most that the agent would now score in the target's tasks of `before`.

    This is for a target whose tasks have no rows of their own. At worst the earlier tasks all had
    the best value of one axis. A shift along each other axis adds at most the share of episodes
    that it moved.
    """
    family = history.family
    axes = np.flatnonzero(~family.is_ordered).tolist()
    if any(history.sizes[axis] < family.shape[axis] for axis in axes):
        # A move to the harder items within one row would look just like a fall.
        return _Scores(*np.full((2, before.shape[1]), np.nan))
    shares_before, shares_after = (
        episodes / _all_episodes(history, episodes)[:, None] for episodes in (before[0], after[0])
    )
    gained = np.maximum(shares_after - shares_before, 0)
    moved = {axis: gained[:, history.axis_rows(axis)].sum(axis=1) for axis in axes}
    scores = np.nan_to_num(history.recent_scores(in_target=True), nan=-1)
    bounds = []
    episodes = []
    for axis in axes:
        if not family.parents[axis]:
            best = history.firsts[axis] + scores[history.axis_rows(axis)].argmax()
            bounds.append(scores[best] + sum(moved.values()) - moved[axis])
            episodes.append(history.in_target[0, best])
    return _Scores(np.min(bounds, axis=0), np.array(episodes)[np.argmin(bounds, axis=0)])


def _is_clearly_lower(recent: _Scores, earlier: _Scores) -> np.ndarray:
    is_large = earlier.mean - recent.mean >= _LEAST_FALL
    return is_large & (_evidence(earlier, recent) >= _LEAST_EVIDENCE)


def _evidence(first: _Scores, second: _Scores) -> np.ndarray:
    """Returns the G-test's statistic for a difference between two rates of winning.

    Graded scores vary less than wins and losses, so the test is safe for graded scores too.
    """
    episodes = first.episodes + second.episodes
    pooled = (first.mean * first.episodes + second.mean * second.episodes) / episodes
    apart = first.episodes * _entropy(first.mean) + second.episodes * _entropy(second.mean)
    return 2 * (episodes * _entropy(pooled) - apart)


def _entropy(chance: np.ndarray) -> np.ndarray:
    chance = np.clip(chance, 1e-12, 1 - 1e-12)
    return -chance * np.log(chance) - (1 - chance) * np.log1p(-chance)


_ENOUGH_EPISODES = 20  # With fewer, it is too early to say anything.
_EPISODES_FOR_A_WIN = 10  # The fewest recent episodes in the target that can show it to be won.
_LOW, _HIGH = 0.05, 0.7  # The scores of a task that is hardly ever won, and mostly won.
_MOST_NAMED = 32  # Axes in one sentence.


@dataclasses.dataclass(frozen=True, repr=False)
class Status:
    """How far an agent has come under a teacher. It prints as a few sentences.

    Attributes:
      episodes: The number of episodes that the teacher has been told of.
      final_score: The recent mean score in the target, or NaN if the target is untried. In a target
        of many tasks, the mean is over the teacher's choices, and is no held-out evaluation.
      scores: The recent mean score at each value that has been tried, by axis and value's label.
      explanation: How far the agent has come, or where it is stuck.
      is_won: Whether enough recent episodes show that the target is mostly won.
      worst: For each axis, the label of the value with the lowest recent score.
      may_be_misled: Whether the target's score has clearly fallen, and is not mostly won, while the
        easier variants are being won. The variants may then teach what fails in the target. It is
        False where scores are only rescaled returns, which fall whenever the best return rises.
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
    scores = _by_label(history, history.recent_scores())
    final = _target_score(history)
    # Only in the target do values meet on equal terms: elsewhere, a hard kind has easier levels.
    in_target = _by_label(history, history.recent_scores(in_target=True))
    compared = {
        name: in_target[name] if len(in_target[name]) == len(by_label) else by_label
        for name, by_label in scores.items()
        if by_label
    }
    worst = {name: min(by_label, key=by_label.__getitem__) for name, by_label in compared.items()}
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
    """Returns the scores of a history's rows by axis and label, without the untried values."""
    scores = {}
    for axis, name in enumerate(history.family.axes):
        axis_scores = recent[history.axis_rows(axis)].tolist()
        pairs = zip(history.axis_labels(axis), axis_scores, strict=True)
        scores[name] = {label: score for label, score in pairs if not np.isnan(score)}
    return scores


def _target_score(history: History) -> float:
    """Returns the recent score in the target, allowing for a teacher that keeps to its easy part.

    Each value of an unordered axis counts by its share of the target, and an untried value as lost.
    """
    family = history.family
    scores = [history.recent_scores()[history.final_row]]
    recent = np.nan_to_num(history.recent_scores(in_target=True))
    for axis in np.flatnonzero(~family.is_ordered).tolist():
        if not family.parents[axis]:
            scores.append(recent[history.axis_rows(axis)] @ history.target_shares(axis))
    return float(np.min(scores))


def _worst_values(history: History, worst: dict[str, tuple[str, float]]) -> str:
    """Returns a sentence on each axis's worst value. Items have no names, and are left out."""
    shown = [name for name in worst if not isinstance(history.family.axes[name], Items)]
    shown.sort(key=lambda name: worst[name][1])
    parts = [f"{name}={worst[name][0]} ({worst[name][1]:.2f})" for name in shown[:_MOST_NAMED]]
    more = ", …" if len(shown) > _MOST_NAMED else ""
    subject = "values are" if len(parts) > 1 else "value is"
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
    """Returns the sentences for an agent whose score in the target has not fallen."""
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
        if history.family.size == 1:
            return (
                f"The final task is {how} won, in {count:,.0f} episodes. Add easier variants, or "
                "check the score and the learner."
            )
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
        if _has_room_between(history, name, easier, harder):
            advice = "A value between them may help."
        else:
            advice = "More training or a stronger learner may help."
        said.append(
            f"The hardest step is on {name}, from {easier} (score {scores[name][easier]:.2f}) to "
            f"{harder} ({scores[name][harder]:.2f}). {advice}"
        )
    reached = {name: list(scores[name])[-1] for name in ends}
    if short := [f"{name}={at}" for name, at in reached.items() if at != ends[name]]:
        said.append(f"It has come no further than {', '.join(short[:_MOST_NAMED])}.")
    if said or not family.target.is_one_task:
        return said
    if history.recent_scores()[history.axis_rows(0)][-1] >= _HIGH:
        return ["The tasks around it are mostly won."]
    return ["No one axis stands out, so more training or a stronger learner may help."]


def _has_room_between(history: History, name: str, easier: str, harder: str) -> bool:
    """Whether a user could add a value to an axis between the two rows with these labels."""
    axis = history.family.axes[name]
    labels = history.axis_labels(list(history.family.axes).index(name))
    # An interval has no list to add a value to. A list with fewer labels than values is so long
    # that the status shows its values in groups, and one more value would not help.
    if isinstance(axis, Interval) or len(labels) < len(axis):
        return False
    first, second = axis.at(np.array([labels.index(easier), labels.index(harder)]))
    are_whole_numbers = isinstance(first, int) and isinstance(second, int)
    return not (are_whole_numbers and abs(first - second) == 1)
