"""Brax's and Playground's physical keys, beside models that MuJoCo has compiled with them."""

import copy
import dataclasses

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import jaxcur

pytestmark = pytest.mark.slow
mujoco = pytest.importorskip("mujoco")

OF_THE_MASSES = (
    *("body_mass", "body_inertia", "body_subtreemass", "body_invweight0", "dof_invweight0"),
    *("tendon_invweight0", "dof_M0", "actuator_acc0"),
)


def heavier(path, factor):
    spec = mujoco.MjSpec.from_file(str(path))
    spec.compiler.settotalmass = factor * spec.compile().body_mass.sum()
    return spec.compile()


@pytest.mark.parametrize("name", ["HopperStand", "FishSwim"])  # With armature, and with tendons.
@pytest.mark.parametrize("factor", [0.3, 1.0, 4.0, 7.7])
def test_playgrounds_masses_are_those_of_a_heavier_model(name, factor):
    pytest.importorskip("mujoco_playground")
    domain = jaxcur.Playground.create(name, mass_scale=factor)
    ours, right = domain._env.mjx_model, heavier(domain.original.xml_path, factor)
    for field in OF_THE_MASSES:
        np.testing.assert_allclose(getattr(ours, field), getattr(right, field), 2e-4, 1e-12)
    np.testing.assert_allclose(ours.stat.meaninertia, right.stat.meaninertia, 2e-4)


def test_braxs_masses_are_those_of_a_heavier_model_when_the_factor_is_traced():
    mjcf = pytest.importorskip("brax.io.mjcf")
    from etils import epath

    right = mjcf.load_model(heavier(epath.resource_path("brax") / "envs/assets/hopper.xml", 3.0))
    domain = jaxcur.Brax.create("hopper")

    def arrays(model):
        inertia = model.link.inertia
        return inertia.mass, inertia.i, model.link.invweight, model.dof.invweight

    ours = jax.jit(lambda x: arrays(domain.with_parameters({"mass_scale": x})._env.sys))(3.0)
    for pair in zip(ours, arrays(right), strict=True):
        np.testing.assert_allclose(*pair, 2e-4)


@pytest.mark.parametrize("name", ["FishSwim", "HopperStand"])  # With servos, and with motors.
@pytest.mark.parametrize("factor", [0.0, 0.5, 2.0])
def test_a_motor_gives_that_factor_of_its_force_in_any_state(name, factor):
    pytest.importorskip("mujoco_playground")
    domain = jaxcur.Playground.create(name, motor_scale=factor)
    usual = domain.original.mj_model
    scaled = copy.copy(usual)
    for field in ("gear", "gainprm", "biasprm", "forcerange"):
        getattr(scaled, f"actuator_{field}")[:] = getattr(
            domain._env.mjx_model, f"actuator_{field}"
        )

    def forces(model):
        data, rng = mujoco.MjData(model), np.random.default_rng(0)
        for values in (data.qpos, data.qvel, data.ctrl):
            values += rng.uniform(-0.3, 0.3, values.shape)
        mujoco.mj_forward(model, data)
        return data.qfrc_actuator

    np.testing.assert_allclose(forces(scaled), factor * forces(usual), 1e-5)


@pytest.mark.parametrize("factor", [0.0, 0.5])
def test_braxs_motors_give_that_factor_of_their_force(factor):
    to_tau = pytest.importorskip("brax.actuator").to_tau
    domain = jaxcur.Brax.create("hopper", motor_scale=factor)
    torques = to_tau(domain._env.sys, jnp.array([1.0, -0.5, 0.1]), jnp.ones(6), jnp.ones(6))
    np.testing.assert_allclose(torques, factor * np.array([0, 0, 0, 200, -100, 20]), 1e-6)


def test_braxs_swimmer_feels_the_drag_that_mujoco_computes():
    pytest.importorskip("brax")
    from brax.generalized import dynamics

    env = jaxcur.Brax.create("swimmer").original
    data = mujoco.MjData(env.sys.mj_model)
    data.qvel[1] = 1.0
    mujoco.mj_forward(env.sys.mj_model, data)

    @jax.jit
    def drag(q, qd):
        return dynamics._passive(env.sys, env.pipeline_init(q, qd))

    assert abs(data.qfrc_passive[1]) > 1
    np.testing.assert_allclose(drag(data.qpos, data.qvel), data.qfrc_passive, 1e-4, 1e-3)


def family(suite, name, keys, **axes):
    pytest.importorskip(getattr(jaxcur, suite).library)
    task = jaxcur.Task("t", getattr(jaxcur, suite).create(name, **keys), steps=1024, **axes)
    return jaxcur.Experiment([task], "t", agent={"kind": "ppo"}).family


@pytest.mark.parametrize(
    ("suite", "name", "keys", "axis", "reason"),
    [
        ("Playground", "CartpoleBalance", {}, "friction_scale", "no contact with friction"),
        ("Playground", "FishSwim", {}, "gravity", "disables gravity"),
        ("Brax", "reacher", {}, "gravity", "rise or fall"),
        ("Brax", "hopper", {"backend": "spring"}, "mass_scale", "sets all its masses to 1"),
        ("Brax", "ant", {}, "contact_cost_weight", "never reads it"),
    ],
)
@pytest.mark.parametrize(
    ("table", "values"), [("easier", [0.5]), ("vary", {"low": 0.5, "high": 2.0})]
)
def test_an_axis_without_effect_is_refused(suite, name, keys, axis, reason, table, values):
    with pytest.raises(jaxcur.InputError, match=f"{axis} can have no effect: .*{reason}"):
        family(suite, name, keys, **{table: {axis: values}})


def test_the_hoppers_axes_all_have_an_effect():
    axes = ["gravity", "mass_scale", "friction_scale", "motor_scale", "ctrl_cost_weight"]
    vary = {axis: {"low": 0.5, "high": 2.0} for axis in axes}
    assert len(family("Brax", "hopper", {}, vary=vary).listing.parameters) == 5


@pytest.mark.parametrize(("key", "value"), [("mass_scale", 0), ("friction_scale", -1)])
def test_a_factor_that_no_model_could_have_is_refused(key, value):
    pytest.importorskip("brax")
    with pytest.raises(jaxcur.InputError, match=f"{key}: should be"):
        jaxcur.Brax.create("hopper", **{key: value})


@pytest.mark.parametrize("name", ["success", "reward/success"])
def test_a_success_within_a_repeated_action_counts(name, monkeypatch):
    """Playground's hands and arms report it under these names, and then move the goal."""
    pytest.importorskip("mujoco_playground")
    domain = jaxcur.Playground.create("CartpoleBalance", action_repeat=3)

    def step(self, state, action):
        return dataclasses.replace(state, obs=state.obs + 1, metrics={name: state.obs == 1})

    monkeypatch.setattr(type(domain.original), "step", step)
    state = pytest.importorskip("mujoco_playground").State(None, 0, 0.0, 0.0, {}, {})
    state, *_, first = domain.advance(None, state, None)
    assert (first, domain.advance(None, state, None)[-1]) == (1, 0)


@pytest.mark.parametrize(
    "vary",
    [
        {"attributes.model.body(torso).mass": {"low": 0.5, "high": 2.0, "scale": True}},
        {"attributes.model.geom_size": [0.1, 0.2]},
        {"mass_scale": {"low": 0.5, "high": 2.0, "each": True}},
    ],
)
def test_single_elements_and_shapes_are_refused_with_the_reason(vary):
    with pytest.raises(jaxcur.InputError, match=r"cannot call MuJoCo .* use gravity, mass_scale"):
        family("Brax", "hopper", {}, vary=vary)
