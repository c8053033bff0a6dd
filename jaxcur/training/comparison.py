"""Runs under one or more teachers, and the agents of a race, as numbers and in words."""

import collections
import dataclasses
import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from jaxcur.errors import InputError, keyword
from jaxcur.stats import (
    UNBOUNDED,
    Interval,
    TrialData,
    Verdict,
    mean_and_interval,
    paired_gain,
    verdict,
)
from jaxcur.tasks.target import Goals
from jaxcur.teachers.names import EXPLORING, PLAIN, TAUGHT
from jaxcur.text import TextTable, listed, number, plain, with_interval
from jaxcur.training.record import RunRecord

TIME = "censored_time_to_threshold"
_WORDS = {TIME: "time to threshold", "regret": "regret", "max_return": "max-return"}
_METRICS = (*_WORDS, "final_return")

_WHO = {PLAIN: "plain training", TAUGHT: "the taught agent", EXPLORING: "the exploring agent"}
COMPARE = "One run is only evidence; for a comparison, add --teacher=auto,none --trials=10."


class TeacherScore(NamedTuple):
    """One teacher's mean over the trials, and the first teacher's paired gain over it."""

    value: float
    interval: Interval
    gain: float
    gain_interval: Interval
    verdict: Verdict  # On the first teacher.


@dataclasses.dataclass(frozen=True, repr=False, kw_only=True)
class TeacherComparison:
    """It prints as tables and a verdict."""

    final: str
    goals: Goals
    total_steps: int
    keep_going: bool
    teachers: dict[str, list[RunRecord]]  # By name, with a record for each trial.

    @property
    def return_bounds(self) -> Interval:
        """The least and the greatest return of an episode in the final task."""
        return UNBOUNDED

    @property
    def first(self) -> RunRecord:
        """The first teacher's first trial."""
        return next(iter(self.teachers.values()))[0]

    @property
    def trials(self) -> int:
        return len(next(iter(self.teachers.values())))

    @property
    def metrics(self) -> list[str]:
        """The others need a curve over the whole budget."""
        timed = [] if math.isnan(self.goals.threshold) else [TIME]
        return timed + (["regret", "max_return"] if self.keep_going or not timed else [])

    def per_trial(self, metric: str) -> dict[str, np.ndarray]:
        """Returns [trials] for each teacher. Greater is better, so a time is negative."""
        metric = keyword("metric", metric, _METRICS)
        if metric in _WORDS and metric not in self.metrics:
            raise InputError(f"{metric} needs {'a threshold' if metric == TIME else 'keep_going'}")
        return {
            name: np.array([self._value(record, metric) for record in records])
            for name, records in self.teachers.items()
        }

    def trial_data(self) -> TrialData:
        """A curve is NaN after its run has ended, so for whole ones, train with `keep_going`.

        Where runs were evaluated at different steps, each is interpolated at those of the others.
        """
        values = {
            metric: {
                name: own[:, None].astype(float) for name, own in self.per_trial(metric).items()
            }
            for metric in (*self.metrics, "final_return")
        }
        steps = np.unique(
            np.concatenate([r.curve[0] for own in self.teachers.values() for r in own])
        )
        curves = {name: np.full((self.trials, 1, len(steps)), np.nan) for name in self.teachers}
        for name, records in self.teachers.items():
            for trial, (own, returns) in enumerate(record.curve for record in records):
                curves[name][trial, 0] = np.interp(steps, own, returns, right=np.nan)
        return TrialData(values, steps, curves)

    def _value(self, record: RunRecord, metric: str) -> float:
        (steps, returns), goals = record.curve, self.goals
        if metric == TIME:
            return -self.total_steps if record.solved_at is None else -record.solved_at
        if metric == "final_return":
            return record.final_return
        if record.diverged or metric == "max_return":
            return math.nan if record.diverged else returns.max()
        # Evaluations grow further apart, so each counts for the steps around it.
        mean = np.trapezoid(returns, steps) / steps[-1]
        span = goals.regret_target - goals.regret_floor
        return (mean - goals.regret_target) / span if span else 0

    def scores(self, metric: str) -> dict[str, TeacherScore]:
        values, bounds, scores = self.per_trial(metric), self._bounds(metric), {}
        for name, own in values.items():
            gain = paired_gain(next(iter(values.values())), own, bounds)
            mean = mean_and_interval(own, bounds)
            scores[name] = TeacherScore(*mean, *gain, verdict(*gain, len(own)))
        return scores

    def _bounds(self, metric: str) -> Interval:
        metric = keyword("metric", metric, _METRICS)
        if metric == TIME:
            return -self.total_steps, 0
        if metric == "regret":
            return self.goals.regret_bounds(self.return_bounds)
        return self.return_bounds

    def median_steps(self, teacher: str) -> float:
        """Until solved. It is infinite if half the trials or more were not."""
        records = self.teachers[teacher]
        return float(np.median([np.inf if r.solved_at is None else r.solved_at for r in records]))

    def solved(self, teacher: str) -> int:
        return sum(record.solved_at is not None for record in self.teachers[teacher])

    def grids(self) -> list[TextTable]:
        finals = self.scores("final_return")
        rows = [
            [
                name,
                f"{self.solved(name)} of {self.trials}",
                _steps(self.median_steps(name)),
                _steps(
                    np.mean(
                        [
                            np.nan if r.evaluation_steps is None else r.evaluation_steps
                            for r in records
                        ]
                    )
                ),
                with_interval(*finals[name][:2]),
            ]
            for name, records in self.teachers.items()
        ]
        header = ["Teacher", "Solved", "Median steps to solve", "Evaluation steps", "Final return"]
        overview = TextTable(f"{self.final}, in up to {self.total_steps:,} steps", header, rows)
        compares = self.trials > 1 and len(self.teachers) > 1
        return [overview, *map(self._grid, self.metrics if compares else ())]

    def _grid(self, metric: str) -> TextTable:
        first, rows = next(iter(self.teachers)), []
        for name, (value, (low, high), gain, gain_interval, judged) in self.scores(metric).items():
            own = (abs(value), (abs(high), abs(low))) if metric == TIME else (value, (low, high))
            against = [with_interval(gain, gain_interval), judged] if name != first else ["", ""]
            rows.append([name, with_interval(*own), *against])
        if metric != TIME:
            header = ["Teacher", "Mean", f"Gain of {first}", f"{first} is"]
            return TextTable(
                f"{_WORDS[metric].capitalize()}, where greater is better", header, rows
            )
        title = f"Steps to the threshold, where an unsolved trial counts as {self.total_steps:,}"
        return TextTable(
            title, ["Teacher", "Mean", f"Steps that {first} saves", f"{first} is"], rows
        )

    @property
    def verdict(self) -> str:
        if self.trials == len(self.teachers) == 1:
            return self._of_one(self.first)
        name, records = next(iter(self.teachers.items()))
        said = [f"With {name}, {self.solved(name)} of {self.trials} trials solved {self.final}."]
        if math.isnan(self.goals.threshold):
            said = [f"{self.final} has no threshold, so no trial counts as solved."]
        elif unsolved := [i for i, record in enumerate(records) if record.solved_at is None]:
            said.append(f"Trial {unsolved[0]} did not. {records[unsolved[0]].explanation}")
        for teacher, own in self.teachers.items():
            if own[0].is_race and own[1:]:
                said.append(summary_of_trials(teacher, own))
            elif own[0].is_race:
                said.append(f"With {teacher}: {summary_of_run(own[0])}")
        if len(self.teachers) > 1 and self.trials == 1:
            said.append("One trial cannot compare teachers; add trials.")
        elif len(self.teachers) > 1:
            said += [self._of_metric(name, metric) for metric in self.metrics]
        for teacher, own in self.teachers.items():
            if diverged := sum(record.diverged for record in own):
                said.append(f"With {teacher}, the weights diverged in {diverged} of the trials.")
        return " ".join(said)

    def _of_metric(self, first: str, metric: str) -> str:
        verdicts = {n: score.verdict for n, score in self.scores(metric).items() if n != first}
        phrases = {
            "worse": "is worse than",
            "better": "is better than",
            "unclear": "cannot be told from",
        }
        groups = {p: [n for n in verdicts if verdicts[n] == v] for v, p in phrases.items()}
        parts: Sequence[str] = [
            f"{phrase} {listed(names)}" for phrase, names in groups.items() if names
        ]
        return f"In {_WORDS[metric]}, {first} {'; it '.join(parts)}."

    def _of_one(self, record: RunRecord) -> str:
        threshold, best = self.goals.threshold, record.best.steps if record.best else record.steps
        own = with_interval(record.final_return, record.final_interval or (math.nan, math.nan))
        whose = "Its" if best == record.steps else f"The best agent is from {best:,} steps. Its"
        if math.isnan(threshold):
            opening = (
                f"{self.final} was trained for {record.steps:,} steps. It has no threshold, so it "
                "cannot count as solved; set one under [metrics]."
            )
        elif record.solved_at is None:
            opening = f"{self.final} is not solved in {record.steps:,} steps."
        else:
            opening = f"Solved {self.final} in {record.solved_at:,} steps."
            explored = f", of which {record.exploration_steps:,} were exploration."
            if record.exploration_steps and record.solved_at == record.steps:
                opening = opening[:-1] + explored
            whose = f"After {best:,}, its" if best == record.steps > record.solved_at else whose
        against = "" if math.isnan(threshold) else f", and the threshold is {number(threshold)}"
        said = [f"{opening} {whose} return is {own} on new episodes{against}."]
        if record.is_race:
            said.append(summary_of_run(record))
        if record.diverged or (against and record.solved_at is None):
            said.append(record.explanation)
        if len(record.agents) > 1:
            said.append(COMPARE)
        return " ".join(said)

    def __repr__(self) -> str:
        if self.trials == len(self.teachers) == 1:
            return self.verdict
        tables = [f"{grid.title}:\n\n{plain(grid.header, grid.rows)}" for grid in self.grids()]
        note = "Brackets are 95% intervals. Gains are from trials with the same seed."
        return "\n\n".join([*tables, *[note] * (self.trials > 1), self.verdict])


def _steps(count: float | np.floating) -> str:
    return f"{count:,.0f}" if math.isfinite(count) else "n/a"


def summary_of_run(record: RunRecord) -> str:
    """Says which agent won a finished race, and how far plain training had come."""
    if len(record.agents) == 1:
        return "It was plain training, with no easier variants and nothing to imitate."
    plain = record.agents[PLAIN]
    if record.is_flat and record.solved_at is None:
        return f"No agent improved on the untrained one. Plain training had {plain.steps:,} steps."
    winner = record.winner
    opening = f"{_WHO[winner].capitalize()} did best, in {record.agents[winner].steps:,} steps"
    if winner == PLAIN:
        others = [
            f"{_WHO[name].capitalize()} {_progress(record, name)}." for name in _rivals(record)
        ]
        return " ".join([f"{opening} of its own, so no curriculum was seen to help.", *others])
    origin = f" after it was copied from {_WHO[next(iter(record.agents))]}"
    own = origin if winner == EXPLORING else " of its own"
    return f"{opening}{own}. Plain training {_progress(record, PLAIN)}."


def _rivals(record: RunRecord) -> list[str]:
    return [name for name in record.agents if name != record.winner]


def _progress(record: RunRecord, name: str) -> str:
    agent = record.agents[name]
    if agent.diverged:
        return f"diverged after {agent.steps:,} steps"
    if not agent.steps:
        return f"had no turn, and an untrained agent's return is {number(agent.latest_return)}"
    return f"had a return of {number(agent.latest_return)} after {agent.steps:,} steps"


def summary_of_trials(teacher: str, records: Sequence[RunRecord]) -> str:
    """Counts the winners of several races."""
    wins = collections.Counter(record.winner for record in records)
    parts = [f"{_WHO[name]} in {count}" for name, count in wins.most_common()]
    return f"Of the {len(records)} trials of {teacher}, the best was {listed(parts)}."


def agents_table(record: RunRecord) -> TextTable:
    rows = [
        [
            name,
            f"{agent.steps:,}",
            "diverged" if agent.diverged else number(agent.latest_return),
            "chosen" if name == record.winner else "",
        ]
        for name, agent in record.agents.items()
    ]
    header = ["Agent", "Steps of learning", "Last evaluation", ""]
    return TextTable("The agents that shared the budget", header, rows)
