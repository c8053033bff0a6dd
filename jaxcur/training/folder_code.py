"""Digests of the user's code that a training folder depends on, by the store's own fingerprint."""

from collections.abc import Mapping
from typing import Any

from jaxcur.errors import InputError, warn
from jaxcur.experiments.experiment import Experiment
from jaxcur.learners.interface import own_network_of
from jaxcur.storage.fingerprint import CodeDigests
from jaxcur.storage.migrations import training_folders
from jaxcur.teachers.kinds import MakeMethod, method_named
from jaxcur.teachers.names import TEACHERS
from jaxcur.teachers.scores import score_function
from jaxcur.training.folder import ELSEWHERE, first_few


def code_parts(
    experiment: Experiment, methods: Mapping[str, str | MakeMethod]
) -> dict[str, object]:
    """Returns each part that may be the user's code, by its name."""
    parts: dict[str, object] = {
        "the environment": [task.domain for task in experiment.family.tasks],
        "the learner": _users_code(experiment.base_learner),
        "the score": score_function(experiment.metrics.success),
    }
    for name, method in methods.items():
        if name not in TEACHERS:
            parts[f"the teacher {name}"] = method_named(method)
    return parts


def _users_code(learner: Any) -> object:
    """Returns what the user may have written of a learner."""
    if learner.kind == "sb3":
        return learner.algorithm, learner.arguments
    return getattr(learner, "learner", None) or (type(learner), own_network_of(learner))


def check_code(name: str, part: object, before: CodeDigests, now: CodeDigests) -> None:
    """Refuses a part that has changed since the folder recorded it, and names the change."""
    if before.get("format") == 2:
        changes = {"": _has_changed(before, training_folders.digests_of(part, before))}
        causes = []
    else:
        changes = {"": _has_changed(before, now)}
        for key in sorted(before["optional"].keys() & now["optional"].keys()):
            changes[key] = _has_changed(before["optional"][key], now["optional"][key])
        common = sorted(before["values"].keys() & now["values"].keys())
        causes = [key for key in common if before["values"][key] != now["values"][key]]
        # An environment variable counts only while it is set.
        set_once = before["values"].keys() ^ now["values"].keys()
        causes += sorted(key for key in set_once if key.startswith("$"))
        causes = causes or [key for key, changed in changes.items() if key and changed]
    if any(changes.values()):
        named = f": {first_few(causes)}" if causes else ""
        raise InputError(
            f"it is from another experiment: the code of {name} has changed, or a value that this "
            f"code reads{named}; undo that, or {ELSEWHERE}"
        )
    if None in changes.values():
        warn(f"after an upgrade of Python or a library, an edit to {name} cannot be seen")


def _has_changed(before: CodeDigests, now: CodeDigests) -> bool | None:
    """Returns None where an upgrade may be all that differs."""
    if before["whole"] == now["whole"]:
        return False
    if before["python"] != now["python"]:
        return None
    common = before["libraries"].keys() & now["libraries"].keys()
    is_upgraded = any(before["libraries"][name] != now["libraries"][name] for name in common)
    return None if is_upgraded and before["bytecode"] == now["bytecode"] else True
