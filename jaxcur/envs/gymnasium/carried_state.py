"""Carries the state of wrappers over to those of a new environment. This needs Gymnasium."""

import io
import pickle
from typing import Any

import gymnasium

from jaxcur.envs.gymnasium.wrappers import layers
from jaxcur.errors import InputError

_CACHES = ("_cached_spec", "_metadata")
_NOT_DATA = (gymnasium.Env, gymnasium.Space)


class WrapperState:
    """A wrapper's state is the attributes that have changed since it was made.

    The others are its settings, which may differ between tasks.
    """

    def __init__(self, env: Any) -> None:
        self.wrappers = list(layers(env))[:-1]
        self.as_made = [
            {name: _contents(value) for name, value in _data(each).items()}
            for each in self.wrappers
        ]

    def changes(self) -> list[dict[str, Any]]:
        return [
            {
                name: value
                for name, value in _data(wrapper).items()
                if made.get(name) is None or _contents(value) != made[name]
            }
            for wrapper, made in zip(self.wrappers, self.as_made, strict=True)
        ]

    def take_over(self, earlier: "WrapperState", changes: list[dict[str, Any]]) -> None:
        """Pairs the wrappers by their class, from the outside in."""
        unpaired = list(range(len(earlier.wrappers)))
        for index, wrapper in enumerate(self.wrappers):
            same = (at for at in unpaired if type(earlier.wrappers[at]) is type(wrapper))
            if (at := next(same, None)) is None:
                continue
            unpaired.remove(at)
            if earlier.wrappers[at] is wrapper:
                self.as_made[index] = earlier.as_made[at]
                continue
            if _has_open_file(wrapper):
                raise InputError(
                    f"make: its {type(wrapper).__name__} would start its file again at each change "
                    "of task; put that wrapper around the CurriculumEnv"
                )
            vars(wrapper).update(changes[at])
            self.as_made[index] |= dict.fromkeys(changes[at])


def _data(wrapper: Any) -> dict[str, Any]:
    return {
        name: value
        for name, value in vars(wrapper).items()
        if not (isinstance(value, _NOT_DATA) or callable(value)) and name not in _CACHES
    }


def _contents(value: object) -> object:
    try:
        return pickle.dumps(value)
    except Exception:  # Any object can be here.
        return id(value)


def _has_open_file(wrapper: Any) -> bool:
    own = list(_data(wrapper).values())
    members = [member for each in own for member in getattr(each, "__dict__", {}).values()]
    return any(isinstance(each, io.IOBase) and _is_overwritten(each) for each in own + members)


def _is_overwritten(file: Any) -> bool:
    """A standard stream has a name such as <stdout>."""
    return "w" in getattr(file, "mode", "") and not str(getattr(file, "name", "<")).startswith("<")
