"""Factors on the masses, friction and motors of an MJX or Brax model, which may be traced.

Each function returns the changed fields by their paths, for the model's `tree_replace`.
"""

import copy
import functools
import importlib
from collections.abc import Iterable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from jaxcur.envs.observations import follow

Changes = dict[str, jax.Array]

# What `mj_setConst` derives from the masses. Among other things, it sets how stiff contacts are.
_CONSTANTS = (
    "body_invweight0",
    "dof_invweight0",
    "tendon_invweight0",
    "dof_M0",
    "actuator_acc0",
    "stat.meaninertia",
)
# Brax's own copies: the constant that each is taken from, and the part of that.
_BRAX_CONSTANTS = {
    "link.invweight": ("body_invweight0", np.s_[1:, 0]),
    "dof.invweight": ("dof_invweight0", np.s_[:]),
}
# The table of constants runs from 2 ** -_OCTAVES to 2 ** _OCTAVES. It is right to 1 in 10,000.
_OCTAVES, _POINTS_AN_OCTAVE = 8, 16


def with_gravity(model: Any, compiled: Any, gravity: jax.Array) -> Changes:
    down = gravity * jnp.array([0.0, 0, -1])
    return dict.fromkeys(_fields(model, ["opt.gravity", "gravity"]), down)


def with_masses(model: Any, compiled: Any, factor: jax.Array) -> Changes:
    """`compiled` is the `MjModel` from which `model` was made."""
    masses = "body_mass", "body_inertia", "body_subtreemass", "link.inertia.mass", "link.inertia.i"
    changes = {path: factor * own for path, own in _fields(model, masses).items()}
    position = (jnp.log2(factor) + _OCTAVES) * _POINTS_AN_OCTAVE
    row = jnp.clip(jnp.floor(position), 0, 2 * _OCTAVES * _POINTS_AN_OCTAVE - 1).astype(int)
    ratios = {}
    for path, table in _log_ratios(compiled).items():
        below, above = jnp.asarray(table)[row], jnp.asarray(table)[row + 1]
        ratios[path] = jnp.exp(below + (position - row) * (above - below))
    ratios |= {path: ratios[source][part] for path, (source, part) in _BRAX_CONSTANTS.items()}
    return changes | {path: ratios[path] * own for path, own in _fields(model, ratios).items()}


def with_friction(model: Any, compiled: Any, factor: jax.Array) -> Changes:
    fields = _fields(model, ["geom_friction", "pair_friction"])
    return {path: factor * own for path, own in fields.items()}


def with_motors(model: Any, compiled: Any, factor: jax.Array) -> Changes:
    """Scales each actuator's force. A factor on its gear would also move a servo's target."""
    mujoco, changes = importlib.import_module("mujoco"), {}
    for path, is_muscle in [
        ("actuator_gainprm", compiled.actuator_gaintype == mujoco.mjtGain.mjGAIN_MUSCLE),
        ("actuator_biasprm", compiled.actuator_biastype == mujoco.mjtBias.mjBIAS_MUSCLE),
    ]:
        own = getattr(model, path)
        is_force = np.ones(own.shape, bool)
        is_force[is_muscle] = np.isin(np.arange(own.shape[1]), [2, 3])  # The others are its shape.
        changes[path] = jnp.where(is_force, factor * own, own)
    limits = "actuator_forcerange", "jnt_actfrcrange", "tendon_actfrcrange"
    of_brax = "actuator.gain", "actuator.bias_q", "actuator.bias_qd", "actuator.force_range"
    for path, own in _fields(model, [*limits, *of_brax]).items():
        changes[path] = jnp.where(jnp.isinf(own), own, factor * own)  # The factor may be 0.
    return changes


def _fields(model: Any, paths: Iterable[str]) -> dict[str, Any]:
    """Returns the value at each of the `paths` that this kind of model has."""
    found = {}
    for path in paths:
        own = functools.reduce(lambda x, name: getattr(x, name, None), path.split("."), model)
        if own is not None:
            found[path] = own
    return found


@functools.cache
def _log_ratios(compiled: Any) -> dict[str, np.ndarray]:
    """Returns for each constant [factors, ...]: the log of its value over that at a factor of 1.

    Compiled code cannot call MuJoCo, and the joints' armature keeps the constants from being
    proportional to the masses. Their logarithms are close to linear in the factor's.
    """
    mujoco, model = importlib.import_module("mujoco"), copy.copy(compiled)
    data, middle = mujoco.MjData(model), _OCTAVES * _POINTS_AN_OCTAVE
    rows: dict[str, list[np.ndarray]] = {path: [] for path in _CONSTANTS}
    for factor in np.logspace(-_OCTAVES, _OCTAVES, 2 * middle + 1, base=2):
        model.body_mass[:] = factor * compiled.body_mass
        model.body_inertia[:] = factor * compiled.body_inertia
        mujoco.mj_setConst(model, data)
        model.stat.meaninertia = model.dof_M0.mean()  # From MuJoCo 4, only the compiler sets it.
        for path, logs in rows.items():
            logs.append(np.log(np.maximum(follow(model, path.split(".")), 1e-30)))
    return {path: (np.array(logs) - logs[middle]).astype(np.float32) for path, logs in rows.items()}
