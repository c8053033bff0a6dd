"""Digests of the user's code that a training folder depends on, by the store's own fingerprint."""

import platform
import types
from collections.abc import Mapping
from typing import Any

from jaxcur.experiments.experiment import Experiment
from jaxcur.experiments.identity import FIELDS_AS_GIVEN
from jaxcur.storage.fingerprint import Fingerprinter
from jaxcur.storage.libraries import version
from jaxcur.teachers.kinds import MakeMethod, method_named
from jaxcur.teachers.names import TEACHERS
from jaxcur.teachers.scores import score_function

CodeDigests = Mapping[str, Any]


class _WithoutVersions(Fingerprinter):
    """Notes the libraries' versions and the bytecode apart, so that an upgrade can be told."""

    def __init__(self) -> None:
        super().__init__(FIELDS_AS_GIVEN)
        self.versions, self.bytecode = dict[str, list[str]](), set[bytes]()

    def version_of(self, module: str | None) -> list[str]:
        if found := version(module):
            self.versions[str(module).partition(".")[0]] = found[:2]
        return []

    def digest(self, value: object) -> bytes:
        digest = super().digest(value)
        if isinstance(value, types.CodeType):
            self.bytecode.add(digest)
        return digest


def code_digests(
    experiment: Experiment, methods: Mapping[str, str | MakeMethod]
) -> dict[str, CodeDigests]:
    """Returns them by the name of each part. jaxcur's own code counts by its settings alone."""
    learner = experiment.base_learner
    parts: dict[str, object] = {
        "the environment": [task.domain for task in experiment.family.tasks],
        "the learner": learner.users_code(),
        "the score": score_function(experiment.metrics.success),
    }
    for name, method in methods.items():
        if name not in TEACHERS:
            parts[f"the teacher {name}"] = method_named(method)
    return {name: _digests(part) for name, part in parts.items()}


def _digests(part: object) -> CodeDigests:
    walker = _WithoutVersions()
    whole = walker.digest(part).hex()
    return {
        "whole": whole,
        "bytecode": walker.digest(set(walker.bytecode)).hex(),
        "python": ".".join(platform.python_version_tuple()[:2]),
        "libraries": walker.versions,
    }


def has_changed(before: CodeDigests, now: CodeDigests) -> bool | None:
    """Returns None where an upgrade may be all that differs."""
    if before["whole"] == now["whole"]:
        return False
    if before["python"] != now["python"]:
        return None
    common = before["libraries"].keys() & now["libraries"].keys()
    is_upgraded = any(before["libraries"][name] != now["libraries"][name] for name in common)
    return None if is_upgraded and before["bytecode"] == now["bytecode"] else True
