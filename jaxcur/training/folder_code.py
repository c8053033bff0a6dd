"""Digests of the user's code that a training folder depends on, by the store's own fingerprint."""

import types
from collections.abc import Mapping, Sequence
from typing import Any

from absl import flags

from jaxcur.errors import InputError, warn
from jaxcur.experiments.experiment import Experiment
from jaxcur.experiments.identity import FIELDS_AS_GIVEN
from jaxcur.storage import registries
from jaxcur.storage.fingerprint import CodeFingerprinter, FingerprinterWithoutVersions
from jaxcur.storage.migrations import training_folder_2
from jaxcur.teachers.kinds import MakeMethod, method_named
from jaxcur.teachers.names import TEACHERS
from jaxcur.teachers.scores import score_function
from jaxcur.training.folder import ELSEWHERE, first_few

CodeDigests = Mapping[str, Any]


class _Walker(FingerprinterWithoutVersions):
    """Sets apart what exists only once some module has been imported.

    Code names a registered id, a flag or a package's submodule by a word, which may as well mean
    something else. Such a thing is compared only if both programs have it.

    Attributes:
      optional: Those things, by a name for messages.
      closures: The variables that the user's functions hold, by their names.
    """

    def __init__(self) -> None:
        super().__init__(FIELDS_AS_GIVEN)
        self.optional: dict[str, object] = {}
        self.closures: dict[str, object] = {}

    def registered(self, name: str) -> list[object]:
        for library, entry in registries.entries_by_library(name).items():
            self.optional[f"{library}'s {name}"] = entry
        return []

    def flags_read(self, values: Mapping[str, object]) -> Mapping[str, object]:
        self.optional |= {f"--{name}": value for name, value in values.items()}
        return {}

    def _members(
        self,
        module: str,
        namespace: Mapping[str, object],
        names: Sequence[str],
        inside: tuple[object, ...] = (),
    ) -> list[object]:
        own_names = []
        for name in names:
            member = namespace.get(name)
            if isinstance(member, types.ModuleType) and member.__name__ == f"{module}.{name}":
                self.optional[f"the module {member.__name__}"] = member
                # Each reader uses other members of it.
                for read in filter(vars(member).__contains__, names):
                    self.optional[f"{member.__name__}.{read}"] = vars(member)[read]
            else:
                own_names.append(name)
        return super()._members(module, namespace, own_names, inside)

    def _parts(self, value: Any) -> list[object]:
        if isinstance(value, types.ModuleType) and f"the module {value.__name__}" in self.optional:
            return self._module_parts(value, [])
        return super()._parts(value)

    def _closure(self, function: types.FunctionType) -> list[object]:
        values = super()._closure(function)
        for name, value in zip(function.__code__.co_freevars, values, strict=True):
            self.closures[f"{name} in {function.__qualname__}"] = value
        return values

    def values(self) -> dict[str, str]:
        """Returns a digest of each thing that the code reads, so that a change can be named."""
        read = {f"{module}.{name}": value for (module, name), value in self.reached.items()}
        read |= self.closures | {f"${name}": value for name, value in self.environment.items()}
        digests = {}
        for name, value in read.items():
            # Code counts by its own text, or else every function that leads to a change is named.
            if isinstance(value, types.FunctionType):
                digests[name] = CodeFingerprinter({}).digest(value).hex()[:8]
            elif isinstance(value, types.ModuleType):
                text = self.digest(self._module_parts(value, []))
                digests[f"the module {value.__name__}"] = text.hex()[:8]
            elif not (isinstance(value, type) or value is flags.FLAGS):
                digests[name] = self.digest(value).hex()[:8]
        return digests


def code_parts(
    experiment: Experiment, methods: Mapping[str, str | MakeMethod]
) -> dict[str, object]:
    """Returns each part that may be the user's code, by its name."""
    parts: dict[str, object] = {
        "the environment": [task.domain for task in experiment.family.tasks],
        "the learner": experiment.base_learner.users_code(),
        "the score": score_function(experiment.metrics.success),
    }
    for name, method in methods.items():
        if name not in TEACHERS:
            parts[f"the teacher {name}"] = method_named(method)
    return parts


def code_digests(part: object) -> CodeDigests:
    """Returns what a folder records of one part. jaxcur's own code counts by its settings alone."""
    walker = _Walker()
    whole = walker.summary(part)
    optional, values, waiting = {}, walker.values(), dict(walker.optional)
    while waiting:
        name, value = waiting.popitem()
        # A walker of its own makes the digest independent of what else has been imported.
        inner = _Walker()
        inner.optional[name] = value
        optional[name] = inner.summary(value)
        values |= inner.values()
        waiting |= {key: each for key, each in inner.optional.items() if key not in optional}
    return whole | {"optional": optional, "values": values}


def check_code(name: str, part: object, before: CodeDigests, now: CodeDigests) -> None:
    """Refuses a part that has changed since the folder recorded it, and names the change."""
    if before.get("format") == 2:
        changes = {
            "": _has_changed(before, training_folder_2.digests_of(part, FIELDS_AS_GIVEN, before))
        }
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
