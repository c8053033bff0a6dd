"""Old checkpoints and training.json files. Each function converts one format to the next."""

import math
from collections.abc import Mapping
from typing import Any

import numpy as np

from jaxcur.storage.archive import Arrays, prefixed, within
from jaxcur.storage.fingerprint import FingerprinterWithoutVersions
from jaxcur.storage.migrations import teachers
from jaxcur.storage.migrations.defaults import DEFAULTS, LATER_PPO_SETTINGS

# The starts of names, of which the first that fits is replaced. PPO's come before Sarsa(λ)'s.
_LEARNER_ARRAYS = {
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

_AGENT_NAMES = {"none": "plain", "explore": "exploring"}  # Under any other teacher it is "taught".

_SETTINGS_CLASSES = {"sarsa": "SarsaSettings", "ppo": "PpoSettings", "sb3": "Sb3Settings"}
_LOOP_SETTINGS = {
    "teacher_steps": 8192,
    "teacher_episodes": 8,
    "evaluation_episodes": 20,
    "updates_between_evaluations": 4,
    "evaluation_growth": 0.05,
    "held_out_episodes": 100,
    "evaluation_share": None,
    "auto_explores": False,
}


def checkpoint_from_1(
    header: dict[str, Any], old: Arrays, method: str, axes: Mapping[str, int]
) -> tuple[dict[str, Any], dict[str, np.ndarray]]:
    """Returns the header and the arrays of format 2. `axes` has the size of each axis.

    Format 1 named its arrays after Python attributes, and kept only a run's last agent.
    """
    record = dict(header["record"])
    entries = header["log_entries"]
    last = max([*record["confirmations"][-1:], *record["evaluations"][-1:]], key=lambda m: m[0])
    record |= {"best": last, "is_confirmed": False, "held_out": [], "final_interval": None}
    record |= {"exploration_steps": 0, "exploration": {}}
    if record["solved_at"] == record["steps"]:
        # It was called solved by a test that luck could pass, so that evaluation is made again.
        record |= {"solved_at": None, "evaluations": record["evaluations"][:-1]}
        entries -= 1
    later = {"is_last": False, "agent_digest": "", "signature": ""}
    return header | later | {"record": record, "log_entries": entries}, _checkpoint_arrays(
        old, method, axes
    )


def _checkpoint_arrays(old: Arrays, method: str, axes: Mapping[str, int]) -> dict[str, np.ndarray]:
    teacher = within("teacher/", old)
    levels = within("teacher/levels/", old)
    teacher = {name: array for name, array in teacher.items() if not name.startswith("levels/")}
    teacher["scores/threshold"] = teacher.pop("scores/_threshold")
    teacher = teachers.teacher_from_1(teacher, "none" if levels else method, axes)
    if levels:
        teacher |= prefixed("levels/", teachers.teacher_from_1(levels, method, {"level": 0}))
    learner = {_renamed(name): array for name, array in within("learner/", old).items()}
    if "envs.return" in learner:  # Only an episode's last step could be a success.
        learner["envs.success"] = np.full_like(learner["envs.return"], np.nan)
    return (
        prefixed("teacher/", teacher) | prefixed("learner/", learner) | prefixed("best/", learner)
    )


def _renamed(name: str) -> str:
    start = next((start for start in _LEARNER_ARRAYS if name.startswith(start)), "")
    return _LEARNER_ARRAYS.get(start, "") + name.removeprefix(start)


def checkpoint_from_2(
    header: dict[str, Any], old: Arrays, teacher: str
) -> tuple[dict[str, Any], dict[str, np.ndarray]]:
    """Returns the header and the arrays of format 3. An ended run keeps the agent that it chose.

    Format 2 had one agent in a run, and no candidates to choose among at the run's end.
    """
    record = header["record"]
    name = _AGENT_NAMES.get(teacher, "taught")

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
    arrays = teachers.teacher_from_2(old) | {
        key: np.array(value) for key, value in progress.items()
    }
    return header | {"record": record | added}, arrays


def folder_from_1(old: Mapping[str, Any], asked: Any) -> Any:
    """Returns the fields of format 2.

    Format 1 held only digests, which left out every setting that was at its default.

    The chosen settings are taken from those `asked` for, since the digests refuse any that differ.
    Format 1 recorded neither code nor the order of the tasks, so those are taken on trust once.
    """
    agent = DEFAULTS.get(_SETTINGS_CLASSES.get(asked.settings["agent.kind"], ""), {})
    settings = {f"agent.{k.rstrip('_')}": v for k, v in agent.items() if v is not None}
    settings = {name: list(v) if isinstance(v, tuple) else v for name, v in settings.items()}
    if asked.settings["agent.kind"] == "ppo":
        settings |= LATER_PPO_SETTINGS
    settings |= {f"loop.{name}": value for name, value in _LOOP_SETTINGS.items()}
    settings |= {name: asked.settings[name] for name in asked.chosen}
    digests = {
        "the order of the tasks": asked.digests["the order of the tasks"],
        **old["experiment"],
    }
    return {**old, "experiment": digests, "settings": settings, "chosen": asked.chosen, "code": {}}


def folder_from_2(old: Mapping[str, Any]) -> dict[str, Any]:
    """Returns the fields of format 3.

    Format 2 had one digest of each part's code, and none of the files that the tasks name.

    The files are taken on trust once, and the code's digests are marked as being of format 2. The
    folder's runs go on with one agent each, which is shown neither its task nor a history, and
    whose mean actions may leave their bounds.
    """
    code = {name: {**digests, "format": 2} for name, digests in dict(old["code"]).items()}
    settings = {**old["settings"], "loop.auto_races": False}
    if settings.get("agent.kind") == "ppo":
        settings |= {"agent.sees_task": False, "agent.history": 0, "agent.bound_weight": 0.0}
    return {**old, "settings": settings, "code": code, "files": None, "task_keys": {}}


def digests_of(part: object, recorded: Mapping[str, Any]) -> dict[str, Any]:
    """Returns the digests that format 2 would hold for this part, to compare with `recorded`.

    Those depended on whether gymnax had been imported, which has ids such as Pendulum-v1 too.
    """
    without_gymnax = FingerprinterWithoutVersions(with_gymnax=False).summary(part)
    if without_gymnax["whole"] == recorded["whole"]:
        return without_gymnax
    return FingerprinterWithoutVersions().summary(part)
