"""Changes the sizes and poses of geoms, by compiling a MuJoCo model again through `MjSpec`.

The results are copied into the live model, since an environment, its data and its renderer all
hold that object, and a constructor may have edited it.
"""

import os
import sys
import warnings
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from jaxcur.envs.gymnasium.mujoco_names import describe
from jaxcur.envs.mujoco_effects import used_sizes
from jaxcur.errors import InputError

SHAPE_FIELDS = ("geom_size", "geom_pos", "geom_quat")
# Large arrays that do not depend on the geoms.
_ASSETS = ("mesh_", "tex_", "mat_", "hfield_", "skin_", "oct_", "name")
_FLOAT32_ERROR = 1e-6  # An episode's numbers have been through float32.

Arrays = Mapping[str, np.ndarray]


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
        self._asked, self._results = b"", dict[str, np.ndarray]()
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
            self._asked, self._mean_inertia = asked, compiled.stat.meaninertia
        self.restore()
        for name, values in self._results.items():
            getattr(model, name)[:] = values
        model.stat.meaninertia = self._mean_inertia  # The solver's tolerance is relative to it.
        return self._results

    def _compiled(self) -> Any:
        """Returns a new model with the shapes of the live one."""
        model, spec = self._model, self._spec.copy()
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
    position, turn = model.geom_pos[geom.id].copy(), model.geom_quat[geom.id].copy()
    if not turn.any():
        raise InputError("a row of geom_quat is a direction, so it cannot be all zeros")
    mujoco.mju_normalize4(turn)
    if geom.type in (mujoco.mjtGeom.mjGEOM_MESH, mujoco.mjtGeom.mjGEOM_SDF):
        # The compiler moves a geom to its mesh's centre and principal axes, so undo that first.
        mesh, back, turn_back = model.geom_dataid[geom.id], np.empty(3), np.empty(4)
        mujoco.mju_negPose(back, turn_back, model.mesh_pos[mesh], model.mesh_quat[mesh])
        mujoco.mju_mulPose(position, turn, position.copy(), turn.copy(), back, turn_back)
    # A model's pose is in the body's frame. These three would override it or add to it.
    geom.fromto[0], geom.alt.type = np.nan, mujoco.mjtOrientation.mjORIENTATION_QUAT
    if geom.frame is not None:
        geom.set_frame(geom.parent.add_frame())
    geom.size, geom.pos, geom.quat = size, position, turn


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
        except ValueError:  # It may be a part of a model, or need assets that only the user has.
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
    """Textures take most of the compiler's time, and the live model keeps its own."""
    for kind in ("geoms", "sites", "tendons", "meshes", "skins", "flexes"):
        for element in getattr(spec, kind):
            element.material = ""
    for light in spec.lights:
        light.texture = ""
    for element in (*spec.materials, *spec.textures):
        spec.delete(element)
