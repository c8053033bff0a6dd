"""Tells one experiment from another, for files that must outlive an upgrade or an edit to code."""

import types
from typing import Any

from jaxcur.envs.task import Task
from jaxcur.experiments.experiment import Experiment
from jaxcur.learners.interface import BaseLearner
from jaxcur.storage.fingerprint import Fingerprinter
from jaxcur.storage.migrations.defaults import without_defaults
from jaxcur.storage.names import FIELDS_AS_GIVEN, stored_name
from jaxcur.validation import Schema


class _ByName(Fingerprinter):
    """Code counts by its name alone, and a library not at all."""

    def digest(self, value: object) -> bytes:
        return super().digest(value.encode() if type(value) is str else value)

    def parts(self, value: Any) -> list[object]:
        if isinstance(value, type | types.FunctionType | types.ModuleType):
            stored = isinstance(value, type) and stored_name(value)
            return [stored or getattr(value, "__qualname__", value.__name__)]
        if isinstance(value, Schema):
            return [without_defaults(value)]
        if isinstance(value, dict):
            return ["dict", *sorted(map(self.digest, value.items()))]
        is_adapter = isinstance(value, BaseLearner) and hasattr(value, "learner")
        return [value.learner] if is_adapter else super().parts(value)


def identity(experiment: Experiment, *, with_lengths: bool = True) -> dict[str, str]:
    """Returns a digest of each part that a trial's result depends on, by the part's name."""

    def of_task(task: Task) -> tuple[object, ...]:
        length = (task.length, task.unit) if with_lengths else ()
        return task.domain, *length, task.until, task.max_steps, task.variables

    learner: Any = experiment.learner
    settings = getattr(learner, "settings", None)
    parts = {
        "seed": experiment.seed,
        "final task": experiment.finals,
        "total_steps": experiment.total_steps if with_lengths else None,
        "metrics": experiment.metrics,
        "learner": (type(learner), settings) if isinstance(settings, Schema) else learner,
        "agent": (experiment.agent.kind, experiment.agent, experiment.transfer),
        **{f"task {task.name!r}": of_task(task) for task in experiment.tasks},
    }
    return {name: digest_by_name(part) for name, part in parts.items()}


def digest_by_name(value: object) -> str:
    return _ByName(FIELDS_AS_GIVEN).digest(value).hex()[:16]
