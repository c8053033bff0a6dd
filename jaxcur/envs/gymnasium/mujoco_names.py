"""Finds a MuJoCo model's body, joint, geom or other element by name, as in `model.body("torso")`.

MuJoCo's own views do not say which of the model's arrays they show, and some lack fields.
"""

import dataclasses
import difflib
import sys
from typing import Any

import numpy as np

from jaxcur.errors import InputError, unknown

# For each kind of element, its name in `mjtObj`, and how the names of its arrays start.
_KINDS = {
    "body": ("BODY", "body_"),
    "joint": ("JOINT", "jnt_"),
    "geom": ("GEOM", "geom_"),
    "actuator": ("ACTUATOR", "actuator_"),
    "site": ("SITE", "site_"),
    "tendon": ("TENDON", "tendon_"),
    "pair": ("PAIR", "pair_"),
    "equality": ("EQUALITY", "eq_"),
}
_JOINT_POSITIONS = ("qpos0", "qpos_spring")
_MOST_LISTED = 60


@dataclasses.dataclass(frozen=True)
class ElementName:
    """The part `body("torso")` of a path. An element without a name goes by its number."""

    kind: str
    name: str | int


class Element:
    """One element's rows in the arrays of a model."""

    def __init__(self, model: Any, named: ElementName) -> None:
        if named.kind not in _KINDS:
            raise unknown("kind of element", named.kind, _KINDS)
        self._model, self._kind, self._prefix = model, named.kind, _KINDS[named.kind][1]
        self._id = _element_id(model, named)

    def field(self, attribute: str) -> str:
        """Returns the name of the model's array, such as "dof_damping" for a joint's "damping"."""
        fields = [self._prefix + attribute]
        if self._kind == "joint":
            fields.append(attribute if attribute in _JOINT_POSITIONS else f"dof_{attribute}")
        for field in fields:
            if hasattr(self._model, field):
                return field
        raise unknown(f"attribute of a {self._kind}", attribute, self._attributes())

    def view(self, attribute: str) -> np.ndarray:
        """Returns the model's own memory. As in MuJoCo, a single number has the shape [1]."""
        model, field = self._model, self.field(attribute)
        array = getattr(model, field)
        if field.startswith(self._prefix):
            return np.atleast_1d(array[self._id, ...])
        starts = model.jnt_qposadr if field in _JOINT_POSITIONS else model.jnt_dofadr
        end = starts[self._id + 1] if self._id + 1 < model.njnt else len(array)
        return array[starts[self._id] : end]

    def _attributes(self) -> list[str]:
        is_joint = self._kind == "joint"
        prefixes = (self._prefix, "dof_") if is_joint else (self._prefix,)
        own = {name.partition("_")[2] for name in dir(self._model) if name.startswith(prefixes)}
        return sorted(own.union(_JOINT_POSITIONS) if is_joint else own)


def describe(model: Any, kind: str, number: int) -> str:
    """Returns such text as "geom 'floor'", or "geom 3" for a geom without a name."""
    name = sys.modules["mujoco"].mj_id2name(model, _object_type(kind), number)
    return f"{kind} {name!r}" if name else f"{kind} {number}"


def _object_type(kind: str) -> Any:
    return getattr(sys.modules["mujoco"].mjtObj, f"mjOBJ_{_KINDS[kind][0]}")


def _count(model: Any, kind: str) -> int:
    return len(getattr(model, f"name_{_KINDS[kind][1].removesuffix('_')}adr"))


def _element_id(model: Any, named: ElementName) -> int:
    if isinstance(named.name, int):
        found = named.name if named.name < _count(model, named.kind) else -1
    else:
        found = sys.modules["mujoco"].mj_name2id(model, _object_type(named.kind), named.name)
    if found < 0:
        raise InputError(f"the model has no {named.kind} {named.name!r}; {_choices(model, named)}")
    return found


def _choices(model: Any, wrong: ElementName) -> str:
    """Lists the names of that kind of element or, of very many, the nearest to the wrong name."""
    kind, count = wrong.kind, _count(model, wrong.kind)
    if not count:
        return "it has none at all"
    every = (sys.modules["mujoco"].mj_id2name(model, _object_type(kind), n) for n in range(count))
    names = listed = [name for name in every if name]
    if len(names) > _MOST_LISTED:
        nearest = difflib.get_close_matches(str(wrong.name), names, _MOST_LISTED, cutoff=0)
        listed = [*nearest, f"{len(names) - _MOST_LISTED} more"]
    choices = [f"choose from {', '.join(listed)}"] if names else []
    if len(names) < count:
        choices.append(f"write {kind}(0) to {kind}({count - 1}) for those without a name")
    return ", or ".join(choices)
