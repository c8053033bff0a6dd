"""Sorts the `overrides` of `play` by their effect, so that none is dropped in silence."""

from collections.abc import Iterator, Mapping
from typing import Any

from jaxcur.errors import InputError
from jaxcur.experiments.experiment import Experiment
from jaxcur.experiments.loading import overridden
from jaxcur.experiments.settings import TABLES, ExperimentSettings

_TOP_KEYS = {*ExperimentSettings.model_fields, "domain", "max_steps", "tasks"}
_PLAYED_SETTINGS = ("final", "agent.deterministic", "agent.network", "metrics.success")
_TRAINING_KEYS_OF_A_TASK = ("steps", "episodes", "until", "variables")


class PlayOverrides:
    """Takes the overrides, and whether an axis is played at the values under `easier`.

    Attributes:
      played: Those that change what is played. All others concern training alone.
    """

    def __init__(self, overrides: Mapping[str, Any], *, plays_easier: bool) -> None:
        self._given = dict(_single_keys(overrides))
        self.played = {
            name: value for name, value in self._given.items() if _is_played(name, plays_easier)
        }

    def change(self, key: str) -> bool:
        """Whether any of them changes this key of a task, or an entry in it."""
        return any(_task_key(name) == key for name in self._given)

    def deterministic(self, asked: bool | None, experiment: Experiment) -> bool | None:
        """Returns whether to take the most likely action, or None to leave that to the policy."""
        if "agent.deterministic" not in self._given:
            return asked
        setting = dict(experiment.agent)["deterministic"]
        if asked not in (None, setting):
            raise InputError("agent.deterministic contradicts --deterministic; give one of them")
        return setting

    def refuse_idle(self, experiment: Experiment) -> None:
        """Refuses an override that has no effect on `play`, unless it repeats the present value.

        Args:
          experiment: As loaded with the overrides in `played`.
        """
        if not self._given:
            return
        assert experiment.origin
        document = experiment.origin.document
        for name, value in self._given.items():
            if name in self.played:
                _refuse_other_task(name, document, experiment.finals[0])
            elif overridden(document, {name: value}, _TOP_KEYS) != document:
                raise InputError(f"{name} has no effect on a saved policy; {_remedy(name)}")


def _single_keys(overrides: Mapping[str, Any]) -> Iterator[tuple[str, Any]]:
    for name, value in overrides.items():
        if name in TABLES and isinstance(value, Mapping):
            yield from ((f"{name}.{key}", each) for key, each in value.items())
        else:
            # The file's `max_steps` is only a default, which the final task may not use.
            yield "task.max_steps" if name == "max_steps" else name, value


def _parts(name: str) -> list[str]:
    return [part.strip("\"'") for part in name.split(".")]


def _task_key(name: str) -> str | None:
    """Returns the key of a task that an override changes, or None if it is a key of the file."""
    match _parts(name):
        case ["tasks", _, key, *_] | ["task", key, *_]:
            return key
        case [key, *_] if key not in _TOP_KEYS:
            return key
    return None


def _is_played(name: str, plays_easier: bool) -> bool:
    key, parts = _task_key(name), _parts(name)
    if key == "easier":
        return plays_easier
    if key:
        return key not in _TRAINING_KEYS_OF_A_TASK
    return parts[0] in ("domain", "tasks") or ".".join(parts[:2]) in _PLAYED_SETTINGS


def _refuse_other_task(name: str, document: Mapping[str, Any], final: str) -> None:
    table, *path = _parts(name)
    index = [row["name"] for row in document["tasks"]].index(final)
    if table == "tasks" and path and path[0] not in (final, str(index)):
        raise InputError(
            f"{name} has no effect, since only {final} is played; to play that task, add "
            "--set=final=NAME"
        )


def _remedy(name: str) -> str:
    if name == "seed":
        return "for other episodes, give --seed"
    if _task_key(name) == "easier":
        return "to play those values, give --axis with that key alone"
    return "leave it out, or train again with it"
