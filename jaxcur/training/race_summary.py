"""Says in words which of a race's agents won, and what that shows."""

import collections
from collections.abc import Sequence

from jaxcur.teachers.names import EXPLORING, PLAIN, TAUGHT
from jaxcur.text import TextTable, listed, number
from jaxcur.training.record import RunRecord

_WHO = {PLAIN: "plain training", TAUGHT: "the taught agent", EXPLORING: "the exploring agent"}
COMPARE = "One run is only evidence; for a comparison, add --teacher=auto,none --trials=10."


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
