"""The elements of a MuJoCo model: finds a body, joint or geom by name, and reshapes the geoms.

`Element` stands for `model.body("torso")`, since MuJoCo's own views do not say which of the model's
arrays they show, and some lack fields.

`Shapes` compiles the model again through `MjSpec`. It copies the results into the live model,
since an environment, its data and its renderer all hold that object, and a constructor may have
edited it.
"""

import dataclasses
import difflib
import os
import sys
import warnings
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from jaxcur.envs.mujoco_effects import used_sizes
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

SHAPE_FIELDS = ("geom_size", "geom_pos", "geom_quat")
# Large arrays that do not depend on the geoms.
_ASSETS = ("mesh_", "tex_", "mat_", "hfield_", "skin_", "oct_", "name")
_FLOAT32_ERROR = 1e-6  # An episode's numbers have been through float32.

Arrays = Mapping[str, np.ndarray]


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
        self._model = model
        self._kind = named.kind
        self._prefix = _KINDS[named.kind][1]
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
        model = self._model
        field = self.field(attribute)
        array = getattr(model, field)
        if field.startswith(self._prefix):
            return np.atleast_1d(array[self._id, ...])
        starts = model.jnt_qposadr if field in _JOINT_POSITIONS else model.jnt_dofadr
        end = starts[self._id + 1] if self._id + 1 < model.njnt else len(array)
        return array[starts[self._id] : end]

    def _attributes(self) -> list[str]:
        is_joint = self._kind == "joint"
        prefixes = (self._prefix, "dof_") if is_joint else (self._prefix,)
        attributes = {
            name.partition("_")[2] for name in dir(self._model) if name.startswith(prefixes)
        }
        return sorted(attributes.union(_JOINT_POSITIONS) if is_joint else attributes)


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
    kind = wrong.kind
    count = _count(model, wrong.kind)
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


class Shapes:
    """Remembers a model as it was before any edit, so that no shape depends on earlier ones.

    Call `restore`, write into the model's `SHAPE_FIELDS`, and then call `compile`.

    Args:
      holders: Objects of the environment, one of which has the model's source as an attribute.
    """

    def __init__(self, model: Any, holders: Sequence[Any]) -> None:
        # The compiler would repeat what it has said when the environment was made.
        warnings.filterwarnings("ignore", category=UserWarning, module=__name__)
        self._model = model
        self._spec, unedited = _source_of(model, holders)
        self._unedited = _arrays(unedited)
        self._original = {name: getattr(model, name).copy() for name in self._unedited}
        # The last shapes that were asked for, and the arrays that have ever followed from any.
        self._asked = b""
        self._results = dict[str, np.ndarray]()
        self._mean_inertia = model.stat.meaninertia

    def restore(self) -> None:
        for name in SHAPE_FIELDS:
            getattr(self._model, name)[:] = self._original[name]

    def compile(self) -> Arrays:
        """Sets all that follows from the model's shapes, and returns the arrays that it has set."""
        model = self._model
        asked = b"".join(getattr(model, name).tobytes() for name in SHAPE_FIELDS)
        if asked != self._asked:
            compiled = self._compiled()
            self._results = self._differences(compiled)
            self._asked = asked
            self._mean_inertia = compiled.stat.meaninertia
        self.restore()
        for name, values in self._results.items():
            getattr(model, name)[:] = values
        model.stat.meaninertia = self._mean_inertia  # The solver's tolerance is relative to it.
        return self._results

    def _compiled(self) -> Any:
        """Returns a new model with the shapes of the live one."""
        model = self._model
        spec = self._spec.copy()
        sizes = np.where(used_sizes(model), model.geom_size, self._original["geom_size"])
        asked = {"geom_size": sizes, "geom_pos": model.geom_pos, "geom_quat": model.geom_quat}
        differs = np.hstack([asked[name] != self._original[name] for name in SHAPE_FIELDS])
        numbers = np.flatnonzero(differs.any(axis=1))
        by_number = {geom.id: geom for geom in spec.geoms}
        for number in numbers.tolist():
            _reshape(by_number[number], model, sizes[number])
        try:
            compiled = spec.compile()
        except ValueError as error:
            cause = " ".join(str(error).removeprefix("Error: ").split())
            raise InputError(f"MuJoCo cannot compile that shape: {cause}") from None
        asked["geom_quat"] = model.geom_quat / np.linalg.norm(model.geom_quat, axis=1)[:, None]
        for name, values in asked.items():
            is_close = np.isclose(getattr(compiled, name), values, _FLOAT32_ERROR, 1e-9)
            for number in numbers[~is_close[numbers].all(axis=1)]:
                raise InputError(
                    f"MuJoCo takes the {name.removeprefix('geom_')} of "
                    f"{describe(model, 'geom', number)} from its mesh or height field; name the "
                    "other geoms, or vary the xml_file"
                )
        return compiled

    def _differences(self, compiled: Any) -> dict[str, np.ndarray]:
        """Returns the original arrays, with each entry that the new shapes change."""
        results = {name: self._original[name] for name in self._results}
        for name, unedited in self._unedited.items():
            new = getattr(compiled, name)
            if new.shape != unedited.shape:
                raise InputError(self._why_no_fit(compiled))
            if new.tobytes() != unedited.tobytes():
                results[name] = np.where(new == unedited, self._original[name], new)
        return results

    def _why_no_fit(self, compiled: Any) -> str:
        for body in np.flatnonzero(compiled.body_simple != self._unedited["body_simple"]):
            name = describe(self._model, "body", int(body))
            return (
                f"that changes whether {name} is symmetric about its joint, for which MuJoCo lays "
                "out other memory; in the XML file, keep its geom slightly off the centre, or vary "
                "the xml_file"
            )
        return "MuJoCo lays out other memory for that shape; vary the xml_file"


def _reshape(geom: Any, model: Any, size: np.ndarray) -> None:
    """Gives a spec's geom this size, and the pose that it has in the model."""
    mujoco = sys.modules["mujoco"]
    position = model.geom_pos[geom.id].copy()
    turn = model.geom_quat[geom.id].copy()
    if not turn.any():
        raise InputError("a row of geom_quat is a direction, so it cannot be all zeros")
    mujoco.mju_normalize4(turn)
    if geom.type in (mujoco.mjtGeom.mjGEOM_MESH, mujoco.mjtGeom.mjGEOM_SDF):
        # The compiler moves a geom to its mesh's centre and principal axes, so undo that first.
        mesh = model.geom_dataid[geom.id]
        back = np.empty(3)
        turn_back = np.empty(4)
        mujoco.mju_negPose(back, turn_back, model.mesh_pos[mesh], model.mesh_quat[mesh])
        mujoco.mju_mulPose(position, turn, position.copy(), turn.copy(), back, turn_back)
    # A model's pose is in the body's frame. These three would override it or add to it.
    geom.fromto[0], geom.alt.type = np.nan, mujoco.mjtOrientation.mjORIENTATION_QUAT
    if geom.frame is not None:
        geom.set_frame(geom.parent.add_frame())
    geom.size = size
    geom.pos = position
    geom.quat = turn


def _arrays(model: Any) -> dict[str, np.ndarray]:
    names = (name for name in dir(model) if not name.startswith(("_", *_ASSETS)))
    values = {name: getattr(model, name) for name in names}
    return {name: x for name, x in values.items() if isinstance(x, np.ndarray) and x.size}


def _source_of(model: Any, holders: Sequence[Any]) -> tuple[Any, Any]:
    """Returns a spec from which the model was compiled, and what that spec compiles to."""
    for spec in _specs_in(holders):
        _remove_textures(spec)
        try:
            compiled = spec.compile()
        except ValueError:  # The source may be a part of a model, or need the user's assets.
            continue
        arrays = _arrays(compiled)
        fits = all(getattr(model, name).shape == x.shape for name, x in arrays.items())
        if fits and all(
            np.array_equal(getattr(model, name), arrays[name])
            for name in ("geom_type", "geom_bodyid", *SHAPE_FIELDS)
        ):
            return spec, compiled
    raise InputError(
        "a geom's size or pose needs the model to be compiled again, and the environment has no "
        "source with the same geoms; keep the MjSpec, the XML file's path or its text in an "
        "attribute, and do not edit the geoms after compiling"
    )


def _specs_in(holders: Sequence[Any]) -> Iterator[Any]:
    """Yields a new spec for each attribute that is a spec, an XML file's path, or XML."""
    spec_class = sys.modules["mujoco"].MjSpec
    for value in (x for holder in holders for x in getattr(holder, "__dict__", {}).values()):
        text = os.fspath(value) if isinstance(value, os.PathLike) else value
        try:
            if isinstance(value, spec_class):
                yield value.copy()
            elif isinstance(text, str) and "<mujoco" in text:
                yield spec_class.from_string(text)
            elif isinstance(text, str) and text.endswith((".xml", ".urdf")):
                yield spec_class.from_file(text)
        except ValueError:  # The file is gone, or is no model.
            continue


def _remove_textures(spec: Any) -> None:
    """Removes a spec's textures, which take most of the compiler's time.

    The live model keeps its own textures.
    """
    for kind in ("geoms", "sites", "tendons", "meshes", "skins", "flexes"):
        for element in getattr(spec, kind):
            element.material = ""
    for light in spec.lights:
        light.texture = ""
    for element in (*spec.materials, *spec.textures):
        spec.delete(element)
