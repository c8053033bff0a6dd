"""Makes an edited MuJoCo model behave as one that was compiled with the new numbers.

`mj_setConst` redoes only the compiler's last step. The functions here redo its earlier steps, and
what an environment's constructor has copied from the model. Only a geom's size or pose needs the
compiler itself, which `mujoco_elements.py` calls.
"""

import re
import sys
from collections.abc import Collection, Iterator, Sequence
from typing import Any

import numpy as np

from jaxcur.envs.gymnasium.mujoco_elements import Shapes, describe
from jaxcur.envs.mujoco_effects import LIMITED_BY
from jaxcur.errors import InputError

# Collision structures are built from the shapes, and memory is laid out by the indices.
_COMPILED_IN = re.compile(
    r"geom_(rbound|aabb|type)|jnt_type|hfield_size|(mesh|bvh|oct)_\w+"
    r"|\w+(adr|num|_sameframe|_simple)|\w+_(parent|root|weld|body|jnt|data)id"
)
_UNIT_VECTORS = ("body_quat", "body_iquat", "site_quat", "jnt_axis")
_INERTIAL_FRAME = ("body_ipos", "body_iquat")
_POSES = ("body_pos", "body_quat", "qpos0")
_KEPT = (
    "body_mass",
    "body_inertia",
    "jnt_pos",
    "jnt_axis",
    "geom_contype",
    "geom_conaffinity",
    *_POSES,
    *_INERTIAL_FRAME,
    *LIMITED_BY,
    *LIMITED_BY.values(),
)


def is_model(value: object) -> bool:
    return "mujoco" in sys.modules and isinstance(value, sys.modules["mujoco"].MjModel)


def check_editable(field: str) -> None:
    if _COMPILED_IN.fullmatch(field):
        raise InputError(
            f"MuJoCo cannot change {field} in a compiled model; write an XML file for each value, "
            "and vary its xml_file"
        )


class ModelEdits:
    """Remembers a model as it was compiled, so that no edit depends on earlier ones.

    Create it before the first edit. Call `restore` before each round of edits, and afterwards
    `follow`, `set_constants` and `update_copies`. Edits to the geoms' shapes come before the
    others, between `restore_shapes` and `compile_shapes`.
    """

    def __init__(self, model: Any) -> None:
        self.model = model
        self._has_moved_bodies = False
        self._shapes: Shapes | None = None
        self._compiled = {name: getattr(model, name).copy() for name in _KEPT}
        self._scratch = sys.modules["mujoco"].MjData(model)  # `mj_setConst` overwrites its data.
        # What the environment's constructor has seen, or the last call of `update_copies`.
        self._start = model.qpos0.copy()
        self._controls = model.actuator_ctrlrange.copy()

    def restore(self) -> None:
        """Undoes the last round's poses, from which `follow` could not tell the next round's."""
        if self._has_moved_bodies:
            for name in _POSES:
                getattr(self.model, name)[:] = self._compiled[name]

    def restore_shapes(self, holders: Sequence[Any]) -> None:
        """Restores the model's shapes.

        The first call looks for the model's source among the attributes of the `holders`.
        """
        self._shapes = self._shapes or Shapes(self.model, _with_inner_envs(holders))
        self._shapes.restore()

    def compile_shapes(self) -> None:
        """Compiles the edited shapes, and makes the result the start of later edits.

        A mass that is set afterwards is therefore spread over the new shape.
        """
        assert self._shapes
        results = self._shapes.compile()
        self._compiled.update({name: results[name] for name in _KEPT if name in results})

    def follow(self, fields: Collection[str]) -> set[str]:
        """Sets what the compiler derives from the edited `fields`.

        Returns those of the `fields` that this has overwritten, and that need writing again.
        """
        derived = set()
        for name in (name for name in _UNIT_VECTORS if name in fields):
            _normalize(getattr(self.model, name), name)
        if "body_mass" in fields:
            self._scale_inertia()
            derived.add("body_inertia")
        for name in LIMITED_BY.keys() & fields:
            self._limit(name)
            derived.add(LIMITED_BY[name])
        if any(name in fields for name in _POSES):
            self._place_free_bodies()
        if any(name in fields for name in (*_INERTIAL_FRAME, "jnt_pos", "jnt_axis")):
            self._check_simple_bodies()
        if any(name in fields for name in _INERTIAL_FRAME):
            self._release_inertial_frames()
        if "site_pos" in fields or "site_quat" in fields:
            self.model.site_sameframe[:] = 0
        if "geom_contype" in fields or "geom_conaffinity" in fields:
            self._gather_contact_types()
        if "geom_margin" in fields or "geom_gap" in fields:
            self._gather_margins()
        return derived.intersection(fields)

    def set_constants(self) -> None:
        sys.modules["mujoco"].mj_setConst(self.model, self._scratch)

    def update_copies(self, holders: Sequence[Any]) -> None:
        """Updates the first state and the actions' bounds, in the `holders` that copied them."""
        start, controls = self.model.qpos0, self.model.actuator_ctrlrange
        if not np.array_equal(start, self._start):
            for holder in _with_inner_envs(holders):
                copied = getattr(holder, "init_qpos", None)
                if isinstance(copied, np.ndarray) and copied.shape == start.shape:
                    holder.init_qpos = np.where(copied == self._start, start, copied)
            self._start = start.copy()
        if not np.array_equal(controls, self._controls):
            for holder in _with_inner_envs(holders):
                _update_controls(holder, self._controls, controls)
            self._controls = controls.copy()

    def _changed_rows(self, name: str) -> np.ndarray:
        return (getattr(self.model, name) != self._compiled[name]).any(axis=1)

    def _scale_inertia(self) -> None:
        """Scales each body's inertia with its mass, as for a body of the same shape."""
        mass, compiled = self.model.body_mass, self._compiled
        if (mass < 0).any():
            lightest = describe(self.model, "body", mass.argmin())
            raise InputError(f"a mass cannot be negative, as that of {lightest} would be")
        per_mass = compiled["body_inertia"] / compiled["body_mass"].clip(1e-30)[:, None]
        self.model.body_inertia[:] = per_mass * mass[:, None]

    def _limit(self, name: str) -> None:
        """Turns a limit on wherever an edit gives a range that had none, as an XML file would."""
        flag = LIMITED_BY[name]
        is_new = ~self._compiled[name].any(axis=1) & self._changed_rows(name)
        getattr(self.model, flag)[:] = self._compiled[flag] | is_new

    def _free_poses(self) -> Iterator[tuple[str, int, slice]]:
        """Yields a field of each free body's pose, the body, and that field's place in `qpos0`."""
        model = self.model
        for joint in np.flatnonzero(model.jnt_type == sys.modules["mujoco"].mjtJoint.mjJNT_FREE):
            body, first = model.jnt_bodyid[joint], model.jnt_qposadr[joint]
            yield "body_pos", body, slice(first, first + 3)
            yield "body_quat", body, slice(first + 3, first + 7)

    def _place_free_bodies(self) -> None:
        """Copies each free body's edited pose to all three places where the model keeps it."""
        model = self.model
        self._has_moved_bodies = True
        for name, body, span in self._free_poses():
            of_body, of_joint = getattr(model, name)[body], model.qpos0[span]
            pose = np.where(of_joint != self._compiled["qpos0"][span], of_joint, of_body)
            if name == "body_quat":
                _normalize(pose, name)
            of_body[:] = of_joint[:] = model.qpos_spring[span] = pose

    def _check_simple_bodies(self) -> None:
        """Refuses an edit of the inertial frame or joints of a body that MuJoCo calls simple.

        A simple body's mass matrix is diagonal, and has no memory for other entries.
        """
        model = self.model
        is_edited = self._changed_rows("body_ipos") | self._changed_rows("body_iquat")
        joints = self._changed_rows("jnt_pos") | self._changed_rows("jnt_axis")
        is_edited[model.jnt_bodyid[joints]] = True
        for body in np.flatnonzero(is_edited & (model.body_simple > 0) & (model.body_dofnum > 0)):
            raise InputError(
                f"MuJoCo has compiled body {body} as symmetric about its joint; in the XML file, "
                "give it an <inertial> with a pos other than 0, or vary its xml_file"
            )

    def _release_inertial_frames(self) -> None:
        """Shortcuts and bounding boxes rely on the inertial frames that were compiled."""
        model = self.model
        model.body_sameframe[:] = model.geom_sameframe[:] = model.site_sameframe[:] = 0
        model.opt.disableflags |= int(sys.modules["mujoco"].mjtDisableBit.mjDSBL_MIDPHASE)

    def _gather_contact_types(self) -> None:
        """Sets each body's contact types, so that the body collides as any of its geoms does."""
        model, compiled = self.model, self._compiled
        collided = (compiled["geom_contype"] | compiled["geom_conaffinity"]) != 0
        for geom in np.flatnonzero((model.geom_contype | model.geom_conaffinity) * ~collided):
            raise InputError(
                f"geom {geom} was compiled without collisions, and MuJoCo cannot add them; turn "
                "them on in the XML file, and off here"
            )
        for kind in ("contype", "conaffinity"):
            of_bodies = getattr(model, f"body_{kind}")
            of_bodies[:] = 0
            np.bitwise_or.at(of_bodies, model.geom_bodyid, getattr(model, f"geom_{kind}"))

    def _gather_margins(self) -> None:
        """Sets each body's margin to the widest margin and gap among its geoms.

        A body's margin only selects the geoms to test, so a margin that is too wide is harmless.
        """
        model = self.model
        model.body_margin[:] = 0
        np.maximum.at(model.body_margin, model.geom_bodyid, model.geom_margin + model.geom_gap)


def _normalize(vectors: np.ndarray, name: str) -> None:
    lengths = np.linalg.norm(vectors, axis=-1, keepdims=True)
    if not lengths.all():
        raise InputError(f"a row of {name} is a direction, so it cannot be all zeros")
    vectors /= np.where(np.abs(lengths - 1) > 1e-12, lengths, 1)


def _with_inner_envs(holders: Sequence[Any]) -> list[Any]:
    """Returns the holders, and the environments that they have as attributes.

    A maze, for example, offers the model of a robot that is an environment of its own.
    """
    from gymnasium import Env

    attributes = (x for holder in holders for x in getattr(holder, "__dict__", {}).values())
    inner = [found.unwrapped for found in attributes if isinstance(found, Env)]
    return list({id(found): found for found in [*holders, *inner]}.values())


def _update_controls(holder: Any, old: np.ndarray, new: np.ndarray) -> None:
    """Takes two values of `actuator_ctrlrange`. What was not made from the old one is left."""
    from gymnasium.spaces import Box

    space = getattr(holder, "action_space", None)
    is_scaled = np.array_equal(getattr(holder, "act_mean", ()), old.mean(axis=1))
    if is_scaled:  # Gymnasium-Robotics' Adroit maps actions from -1 to 1 onto the range.
        holder.act_mean = new.mean(axis=1)
        holder.act_rng = 0.5 * (new[:, 1] - new[:, 0])
    elif isinstance(space, Box) and np.array_equal(
        [space.low, space.high], old.T.astype(space.dtype)
    ):
        low, high = new.T.astype(space.dtype)
        holder.action_space = Box(low, high, dtype=low.dtype.type)
