"""Finds the numbers of a MuJoCo model that affect its physics. Doubtful ones are taken to."""

import importlib
from typing import Any

import numpy as np

# Each range, and the flag without which it is ignored.
LIMITED_BY = {
    "jnt_range": "jnt_limited",
    "jnt_actfrcrange": "jnt_actfrclimited",
    "tendon_range": "tendon_limited",
    "actuator_ctrlrange": "actuator_ctrllimited",
    "actuator_forcerange": "actuator_forcelimited",
    "actuator_actrange": "actuator_actlimited",
}
_OF_A_CONTACT = ("geom_solref", "geom_solimp", "geom_solmix", "geom_margin", "geom_gap")
_OF_A_LIMIT = ("jnt_solref", "jnt_solimp", "jnt_margin")
_OF_A_MASS = ("body_mass", "body_inertia", "body_ipos", "body_iquat", "body_gravcomp")
# The least dimension of a contact at which a geom's sliding, torsional and rolling friction count.
_FRICTION_DIMENSIONS = np.array([3, 4, 6])


def effective(model: Any, field: str) -> tuple[np.ndarray, str] | None:
    """Returns what the physics takes from a field, and why it ignores the rest.

    Args:
      model: An `MjModel`.
      field: A name such as "geom_friction" or "opt.gravity".

    Returns:
      None if the physics may read all of the field.
    """
    if field == "geom_friction":
        return _friction_of_geoms(model), _why_friction_is_ignored(model)
    if field == "pair_friction":
        counts = model.pair_dim[:, None] >= _FRICTION_DIMENSIONS[[0, 0, 1, 2, 2]]
        read = model.pair_friction[counts & _is_enabled(model, "CONTACT")]
        return read, "no <pair> makes a contact with that kind of friction"
    if field in _OF_A_CONTACT:
        geoms = np.unique(_colliding_geoms(model))
        return getattr(model, field)[geoms], "those geoms collide with nothing, or only in a <pair>"
    if field == "geom_size":
        is_plane = model.geom_type == int(importlib.import_module("mujoco").mjtGeom.mjGEOM_PLANE)
        reason = "a plane has no edges, a sphere has one size, and a capsule or a cylinder has two"
        return model.geom_size[used_sizes(model) & ~is_plane[:, None]], reason
    if field in _OF_A_MASS:
        moves = model.body_dofnum[model.body_weldid] > 0
        return getattr(model, field)[moves], "those bodies are fixed to the world"
    if field in LIMITED_BY or field in _OF_A_LIMIT:
        flag = LIMITED_BY.get(field, "jnt_limited")
        return getattr(model, field)[getattr(model, flag) > 0], f"{flag} is off there"
    if field in ("dof_solref", "dof_solimp"):
        return getattr(model, field)[model.dof_frictionloss > 0], "dof_frictionloss is 0 there"
    if field == "qpos_spring" and not model.jnt_stiffness.any() and not model.ntendon:
        return np.zeros(0), "no joint has a spring"
    if field == "opt.wind" and not (model.opt.density or model.opt.viscosity):
        return np.zeros(0), "the air has no density and no viscosity"
    if field == "opt.gravity" and (reason := why_weightless(model)):
        return model.opt.gravity[:2] * _is_enabled(model, "GRAVITY"), reason
    return None


def used_sizes(model: Any) -> np.ndarray:
    """Returns [geoms, 3]: whether each entry of `geom_size` means anything for the geom's type."""
    kinds = importlib.import_module("mujoco").mjtGeom
    counts = np.full(model.ngeom, 3)
    counts[model.geom_type == int(kinds.mjGEOM_SPHERE)] = 1
    for kind in (kinds.mjGEOM_CAPSULE, kinds.mjGEOM_CYLINDER):
        counts[model.geom_type == int(kind)] = 2
    return np.arange(3) < counts[:, None]


def why_weightless(model: Any) -> str:
    """Returns why gravity along the z axis has no effect, or nothing if it may have one."""
    if not _is_enabled(model, "GRAVITY"):
        return "the model disables gravity"
    mujoco = importlib.import_module("mujoco")
    kinds = mujoco.mjtSensor
    feel_weight = [kinds.mjSENS_ACCELEROMETER, kinds.mjSENS_FORCE, kinds.mjSENS_TORQUE]
    if np.isin(model.sensor_type, list(map(int, feel_weight))).any():
        return ""
    data = mujoco.MjData(model)
    mujoco.mj_kinematics(model, data)
    upwards = np.abs(data.xaxis[:, 2])
    slides_level = (model.jnt_type == mujoco.mjtJoint.mjJNT_SLIDE) & (upwards < 1e-12)
    turns_level = (model.jnt_type == mujoco.mjtJoint.mjJNT_HINGE) & (upwards > 1 - 1e-12)
    return "no joint lets a body rise or fall" if (slides_level | turns_level).all() else ""


def has_friction(model: Any) -> bool:
    reads = (effective(model, field) for field in ("geom_friction", "pair_friction"))
    return any(read[0].any() for read in reads if read)


def _is_enabled(model: Any, feature: str) -> bool:
    bit = getattr(importlib.import_module("mujoco").mjtDisableBit, f"mjDSBL_{feature}")
    return not model.opt.disableflags & int(bit)


def _colliding_geoms(model: Any) -> np.ndarray:
    """Returns [2, pairs]: the geoms that can touch with their own settings, and not a <pair>'s."""
    if model.nflex:  # A flex can touch any geom. To pair each with itself keeps all its numbers.
        return np.stack([np.arange(model.ngeom)] * 2)
    collides = (model.geom_contype[:, None] & model.geom_conaffinity) != 0
    collides |= collides.T
    for first, second in zip(model.pair_geom1, model.pair_geom2, strict=True):
        collides[first, second] = collides[second, first] = False
    geoms = np.stack(np.nonzero(np.triu(collides, 1) & _is_enabled(model, "CONTACT")))
    bodies = model.geom_bodyid[geoms]  # Geoms are sorted by body, so the first is the lower one.
    welds = model.body_weldid[bodies]
    is_possible = welds[0] != welds[1]
    is_possible &= ~np.isin((bodies[0] << 16) + bodies[1], model.exclude_signature)
    if _is_enabled(model, "FILTERPARENT"):
        parents = model.body_weldid[model.body_parentid[welds]]
        is_possible &= ~((parents == welds[::-1]).any(axis=0) & welds.all(axis=0))
    return geoms[:, is_possible]


def _friction_of_geoms(model: Any) -> np.ndarray:
    """Returns the friction coefficients in use between the geoms that can collide.

    A contact has the greater friction of its two geoms, unless one geom has the higher priority.
    """
    geoms = _colliding_geoms(model)
    priorities = model.geom_priority[geoms]
    decides = priorities == priorities.max(axis=0)
    friction = (model.geom_friction[geoms] * decides[..., None]).max(axis=0)
    dimensions = (model.geom_condim[geoms] * decides).max(axis=0)
    return friction[dimensions[:, None] >= _FRICTION_DIMENSIONS]


def _why_friction_is_ignored(model: Any) -> str:
    if model.npair:
        return "a contact that is a <pair> has its own friction; vary pair_friction"
    if not _friction_of_geoms(model).size:
        return "the model has no contact with friction"
    return (
        "a contact has the greater friction of its two geoms, or that of the higher priority, and "
        "only the kinds that its condim allows; scale all of geom_friction"
    )
