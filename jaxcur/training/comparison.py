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
_COMPARE = "One run is only evidence; for a comparison, add --teacher=auto,none --trials=10."


class TeacherScore(NamedTuple):
    """One teacher's result in one metric, beside the first teacher's.

    Attributes:
      value: The mean over the trials. Greater is better, so a time is negative.
      interval: The 95% interval of that mean.
      gain: The first teacher's value minus this teacher's, from trials with the same seed.
      gain_interval: The 95% interval of that gain.
      verdict: Whether the first teacher is "better" or "worse" than this one, or "unclear".
    """

    value: float
    interval: Interval
    gain: float
    gain_interval: Interval
    verdict: Verdict


@dataclasses.dataclass(frozen=True, repr=False, kw_only=True)
class TeacherComparison:
    """The runs of one or more teachers. It prints as tables and a verdict.

    Attributes:
      final: The name of the final task.
      goals: The metrics' settings with their defaults, such as `goals.threshold`.
      total_steps: The budget of each run.
      keep_going: Whether solved runs went on to the end of the budget.
      teachers: For each teacher's name, a list with the `RunRecord` of each trial.
    """

    final: str
    goals: Goals
    total_steps: int
    keep_going: bool
    teachers: dict[str, list[RunRecord]]

    @property
    def return_bounds(self) -> Interval:
        """The least and the greatest return of an episode in the final task."""
        return UNBOUNDED

    @property
    def first(self) -> RunRecord:
        """The record of the first teacher's first trial."""
        return next(iter(self.teachers.values()))[0]

    @property
    def trials(self) -> int:
        """The number of runs of each teacher."""
        return len(next(iter(self.teachers.values())))

    @property
    def metrics(self) -> list[str]:
        """The names of the metrics on which these runs can be compared.

        The time to threshold needs a threshold. Regret and max-return need curves over the whole
        budget, which runs have under `keep_going` or without a threshold.
        """
        if math.isnan(self.goals.threshold):
            return ["regret", "max_return"]
        return [TIME, "regret", "max_return"] if self.keep_going else [TIME]

    def per_trial(self, metric: str) -> dict[str, np.ndarray]:
        """Gives each run's value of a metric.

        Args:
          metric: One of `metrics`, or "final_return".

        Returns:
          For each teacher's name, an array [trials]. Greater is better, so a time to threshold is
          negative. An unsolved run's time is the whole budget.

        Raises:
          InputError: If the metric is unknown, or these runs cannot be compared on it.
        """
        metric = keyword("metric", metric, _METRICS)
        if metric in _WORDS and metric not in self.metrics:
            if metric == TIME:
                raise InputError(f"{metric} needs a threshold; set one under [metrics]")
            raise InputError(f"{metric} needs keep_going, so that each run spends the whole budget")
        return {
            name: np.array([self._value(record, metric) for record in records])
            for name, records in self.teachers.items()
        }

    def trial_data(self) -> TrialData:
        """Gives every run's metrics and learning curve, in the shapes that rliable takes.

        Returns:
          A `TrialData`. Its `values[metric][teacher]` is [trials, 1], and its `curves[teacher]` is
          [trials, 1, points] at `steps` [points]. A curve is interpolated where only other runs
          were evaluated. It is NaN after its run has ended, so for whole curves, train with
          `keep_going`.
        """
        values = {}
        for metric in (*self.metrics, "final_return"):
            values[metric] = {
                name: per_trial[:, None].astype(float)
                for name, per_trial in self.per_trial(metric).items()
            }
        runs = [record for records in self.teachers.values() for record in records]
        steps = np.unique(np.concatenate([record.curve[0] for record in runs]))
        curves = {name: np.full((self.trials, 1, len(steps)), np.nan) for name in self.teachers}
        for name, records in self.teachers.items():
            for trial, record in enumerate(records):
                evaluated_at, returns = record.curve
                curves[name][trial, 0] = np.interp(steps, evaluated_at, returns, right=np.nan)
        return TrialData(values, steps, curves)

    def _value(self, record: RunRecord, metric: str) -> float:
        """Returns one run's value of a metric. Greater is better."""
        steps, returns = record.curve
        goals = self.goals
        if metric == TIME:
            return -self.total_steps if record.solved_at is None else -record.solved_at
        if metric == "final_return":
            return record.final_return
        if record.diverged:
            return math.nan
        if metric == "max_return":
            return returns.max()
        # Evaluations grow further apart, so each counts for the steps around it.
        mean = np.trapezoid(returns, steps) / steps[-1]
        span = goals.regret_target - goals.regret_floor
        return (mean - goals.regret_target) / span if span else 0

    def scores(self, metric: str) -> dict[str, TeacherScore]:
        """Compares each teacher with the first teacher in one metric.

        Args:
          metric: One of `metrics`, or "final_return".

        Returns:
          For each teacher's name, a `TeacherScore` with its mean and the first teacher's gain.

        Raises:
          InputError: If the metric is unknown, or these runs cannot be compared on it.
        """
        values = self.per_trial(metric)
        bounds = self._bounds(metric)
        of_first_teacher = next(iter(values.values()))
        scores = {}
        for name, per_trial in values.items():
            mean, interval = mean_and_interval(per_trial, bounds)
            gain, gain_interval = paired_gain(of_first_teacher, per_trial, bounds)
            judged = verdict(gain, gain_interval, len(per_trial))
            scores[name] = TeacherScore(mean, interval, gain, gain_interval, judged)
        return scores

    def _bounds(self, metric: str) -> Interval:
        """Returns the least and the greatest value that a run can have in a metric."""
        metric = keyword("metric", metric, _METRICS)
        if metric == TIME:
            return -self.total_steps, 0
        if metric == "regret":
            return self.goals.regret_bounds(self.return_bounds)
        return self.return_bounds

    def median_steps(self, teacher: str) -> float:
        """Gives the median of the steps that a teacher's trials took to solve the task.

        Args:
          teacher: A name in `teachers`.

        Returns:
          The median, which is infinite if half of the trials or more are unsolved.

        Raises:
          KeyError: If no teacher has that name.
        """
        records = self.teachers[teacher]
        return float(np.median([np.inf if r.solved_at is None else r.solved_at for r in records]))

    def solved(self, teacher: str) -> int:
        """Counts the trials in which a teacher solved the task.

        Args:
          teacher: A name in `teachers`.

        Returns:
          A number from 0 to `trials`.

        Raises:
          KeyError: If no teacher has that name.
        """
        return sum(record.solved_at is not None for record in self.teachers[teacher])

    def grids(self) -> list[TextTable]:
        """Makes the tables that are printed, and shown in the report.

        Returns:
          An overview with a row for each teacher. With several teachers and several trials, a table
          for each of `metrics` follows.
        """
        finals = self.scores("final_return")
        rows = [
            [
                name,
                f"{self.solved(name)} of {self.trials}",
                _steps(self.median_steps(name)),
                _steps(_mean_evaluation_steps(records)),
                with_interval(finals[name].value, finals[name].interval),
            ]
            for name, records in self.teachers.items()
        ]
        header = ["Teacher", "Solved", "Median steps to solve", "Evaluation steps", "Final return"]
        overview = TextTable(f"{self.final}, in up to {self.total_steps:,} steps", header, rows)
        compares = self.trials > 1 and len(self.teachers) > 1
        return [overview, *map(self._grid, self.metrics if compares else ())]

    def _grid(self, metric: str) -> TextTable:
        """Returns the table that compares the teachers in one metric."""
        first = next(iter(self.teachers))
        rows = []
        for name, score in self.scores(metric).items():
            if metric == TIME:  # The metric is negative, and is shown as a number of steps.
                low, high = score.interval
                mean = with_interval(abs(score.value), (abs(high), abs(low)))
            else:
                mean = with_interval(score.value, score.interval)
            if name == first:
                rows.append([name, mean, "", ""])
            else:
                gain = with_interval(score.gain, score.gain_interval)
                rows.append([name, mean, gain, score.verdict])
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
        """A few sentences that say whether the task was solved, and how the teachers compare."""
        if self.trials == len(self.teachers) == 1:
            return self._of_one(self.first)
        name, records = next(iter(self.teachers.items()))
        sentences = [
            f"With {name}, {self.solved(name)} of {self.trials} trials solved {self.final}."
        ]
        if math.isnan(self.goals.threshold):
            sentences = [f"{self.final} has no threshold, so no trial counts as solved."]
        elif unsolved := [
            trial for trial, record in enumerate(records) if record.solved_at is None
        ]:
            sentences.append(f"Trial {unsolved[0]} did not. {records[unsolved[0]].explanation}")
        for teacher, runs in self.teachers.items():
            if runs[0].is_race and len(runs) > 1:
                sentences.append(summary_of_trials(teacher, runs))
            elif runs[0].is_race:
                sentences.append(f"With {teacher}: {summary_of_run(runs[0])}")
        if len(self.teachers) > 1 and self.trials == 1:
            sentences.append("One trial cannot compare teachers; add trials.")
        elif len(self.teachers) > 1:
            sentences += [self._of_metric(name, metric) for metric in self.metrics]
        for teacher, runs in self.teachers.items():
            if diverged := sum(record.diverged for record in runs):
                sentences.append(
                    f"With {teacher}, the weights diverged in {diverged} of the trials."
                )
        return " ".join(sentences)

    def _of_metric(self, first: str, metric: str) -> str:
        """Says which teachers the first teacher beats in a metric, and which beat it."""
        verdicts = {
            name: score.verdict for name, score in self.scores(metric).items() if name != first
        }
        phrases = {
            "worse": "is worse than",
            "better": "is better than",
            "unclear": "cannot be told from",
        }
        parts = []
        for judged, phrase in phrases.items():
            if names := [name for name in verdicts if verdicts[name] == judged]:
                parts.append(f"{phrase} {listed(names)}")
        return f"In {_WORDS[metric]}, {first} {'; it '.join(parts)}."

    def _of_one(self, record: RunRecord) -> str:
        """Returns the verdict where there is only one run."""
        threshold = self.goals.threshold
        best = record.best.steps if record.best else record.steps
        final_return = with_interval(
            record.final_return, record.final_interval or (math.nan, math.nan)
        )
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
        sentences = [f"{opening} {whose} return is {final_return} on new episodes{against}."]
        if record.is_race:
            sentences.append(summary_of_run(record))
        if record.diverged or (against and record.solved_at is None):
            sentences.append(record.explanation)
        if len(record.agents) > 1:
            sentences.append(_COMPARE)
        return " ".join(sentences)

    def __repr__(self) -> str:
        if self.trials == len(self.teachers) == 1:
            return self.verdict
        tables = [f"{grid.title}:\n\n{plain(grid.header, grid.rows)}" for grid in self.grids()]
        note = "Brackets are 95% intervals. Gains are from trials with the same seed."
        notes = [note] if self.trials > 1 else []
        return "\n\n".join([*tables, *notes, self.verdict])


def _mean_evaluation_steps(records: Sequence[RunRecord]) -> float:
    """Returns NaN if the learner does not count the steps of its evaluations."""
    counts = [record.evaluation_steps for record in records]
    return float(np.mean([math.nan if count is None else count for count in counts]))


def _steps(count: float) -> str:
    return f"{count:,.0f}" if math.isfinite(count) else "n/a"


def summary_of_run(record: RunRecord) -> str:
    """Says which agent won a finished race, and how far plain training had come."""
    if len(record.agents) == 1:
        return "It was plain training, with no easier variants and nothing to imitate."
    plain_steps = record.agents[PLAIN].steps
    if record.is_flat and record.solved_at is None:
        return f"No agent improved on the untrained one. Plain training had {plain_steps:,} steps."
    winner = record.winner
    opening = f"{_WHO[winner].capitalize()} did best, in {record.agents[winner].steps:,} steps"
    if winner == PLAIN:
        others = [
            f"{_WHO[name].capitalize()} {_progress(record, name)}." for name in _rivals(record)
        ]
        return " ".join([f"{opening} of its own, so no curriculum was seen to help.", *others])
    origin = f" after it was copied from {_WHO[next(iter(record.agents))]}"
    whose = origin if winner == EXPLORING else " of its own"
    return f"{opening}{whose}. Plain training {_progress(record, PLAIN)}."


def _rivals(record: RunRecord) -> list[str]:
    return [name for name in record.agents if name != record.winner]


def _progress(record: RunRecord, name: str) -> str:
    """Returns the end of a sentence that says how far an agent of a race had come."""
    agent = record.agents[name]
    if agent.diverged:
        return f"diverged after {agent.steps:,} steps"
    if not agent.steps:
        return (
            f"was given no steps, and an untrained agent's return is {number(agent.latest_return)}"
        )
    return f"had a return of {number(agent.latest_return)} after {agent.steps:,} steps"


def summary_of_trials(teacher: str, records: Sequence[RunRecord]) -> str:
    """Counts the winners of several races."""
    wins = collections.Counter(record.winner for record in records)
    parts = [f"{_WHO[name]} in {count}" for name, count in wins.most_common()]
    return f"Of the {len(records)} trials of {teacher}, the best was {listed(parts)}."


def agents_table(record: RunRecord) -> TextTable:
    """Returns the report's table of a race, with a row for each agent."""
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
