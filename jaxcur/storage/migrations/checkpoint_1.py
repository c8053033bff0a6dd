"""Format 1 named its arrays after Python attributes, and kept only a run's last agent."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from jaxcur.storage.archive import Arrays, prefixed, within
from jaxcur.storage.migrations import teacher_1

# The starts of names, of which the first that fits is replaced. PPO's come before Sarsa(λ)'s.
_LEARNER = {
    "0.training.opt_state.1.count": "adam.count",
    "0.training.opt_state.1.mu.": "adam.mean.",
    "0.training.opt_state.1.nu.": "adam.variance.",
    "0.training.envs.total": "envs.return",
    "0.training.": "",
    "0.memory.0": "weights",
    "0.memory.1": "traces.features",
    "0.memory.2": "traces.actions",
    "0.memory.3": "traces.values",
    "0.total": "return",
    "0.task": "task",
    "0.t": "time",
    "0.": "",
}


def upgraded(
    header: dict[str, Any], old: Arrays, method: str, axes: Mapping[str, int]
) -> tuple[dict[str, Any], dict[str, np.ndarray]]:
    """Returns the header and the arrays of format 2. `axes` has the size of each axis."""
    record, entries = dict(header["record"]), header["log_entries"]
    last = max([*record["confirmations"][-1:], *record["evaluations"][-1:]], key=lambda m: m[0])
    record |= {"best": last, "is_confirmed": False, "held_out": [], "final_interval": None}
    record |= {"exploration_steps": 0, "exploration": {}}
    if record["solved_at"] == record["steps"]:
        # It was called solved by a test that luck could pass, so that evaluation is made again.
        record |= {"solved_at": None, "evaluations": record["evaluations"][:-1]}
        entries -= 1
    later = {"is_last": False, "agent_digest": "", "signature": ""}
    return header | later | {"record": record, "log_entries": entries}, _arrays(old, method, axes)


def _arrays(old: Arrays, method: str, axes: Mapping[str, int]) -> dict[str, np.ndarray]:
    teacher, levels = within("teacher/", old), within("teacher/levels/", old)
    teacher = {name: array for name, array in teacher.items() if not name.startswith("levels/")}
    teacher["scores/threshold"] = teacher.pop("scores/_threshold")
    teacher = teacher_1.upgraded(teacher, "none" if levels else method, axes)
    if levels:
        teacher |= prefixed("levels/", teacher_1.upgraded(levels, method, {"level": 0}))
    learner = {_renamed(name): array for name, array in within("learner/", old).items()}
    if "envs.return" in learner:  # Only an episode's last step could be a success.
        learner["envs.success"] = np.full_like(learner["envs.return"], np.nan)
    return (
        prefixed("teacher/", teacher) | prefixed("learner/", learner) | prefixed("best/", learner)
    )


def _renamed(name: str) -> str:
    start = next((start for start in _LEARNER if name.startswith(start)), "")
    return _LEARNER.get(start, "") + name.removeprefix(start)
