"""Format 2 had one agent in a run, and no candidates to choose among at the run's end."""

import math
from typing import Any

import numpy as np

from jaxcur.storage.archive import Arrays
from jaxcur.storage.migrations import teacher_2

_AGENTS = {"none": "plain", "explore": "exploring"}  # Under any other teacher it is "taught".


def upgraded(
    header: dict[str, Any], old: Arrays, teacher: str
) -> tuple[dict[str, Any], dict[str, np.ndarray]]:
    """Returns the header and the arrays of format 3. An ended run keeps the agent that it chose."""
    record, name = header["record"], _AGENTS.get(teacher, "taught")

    def named(measurement: list[Any]) -> list[Any]:
        steps, mean, cost, *episodes = measurement  # Format 1 did not count the episodes.
        return [steps, mean, cost, *(episodes or [0]), name]

    best = record["best"] and named(record["best"])
    lists = ("evaluations", "confirmations", "held_out")
    evaluated_at, latest, *_ = (
        record["evaluations"][-1] if record["evaluations"] else (-1, math.nan)
    )
    learned = record["steps"] - record["exploration_steps"]
    agent = {"steps": learned, "latest_return": latest, "diverged": record["diverged"]}
    added = {
        **{key: list(map(named, record[key])) for key in lists},
        "best": best,
        "candidates": [[best, record["is_confirmed"]]] if best else [],
        "playoffs": [],
        "chosen_at": record["steps"] if header["is_last"] else None,
        "agents": {name: agent},
        "is_race": False,
        "side_evaluations": [],
    }
    progress = {
        "progress/learned": learned,
        "progress/next_update": header["next_update"],
        "progress/evaluated_at": evaluated_at,
        "progress/standing.steps": record["steps"],
        "round/leader": name,
        "round/turns": [name],
    }
    arrays = teacher_2.upgraded(old) | {key: np.array(value) for key, value in progress.items()}
    return header | {"record": record | added}, arrays
