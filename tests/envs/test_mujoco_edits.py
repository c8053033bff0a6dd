"""An edited MuJoCo model beside one that MuJoCo has compiled with the same numbers."""

import gymnasium
import numpy as np
import pytest

import jaxcur
from jaxcur.envs.gymnasium.attributes import read, write_nested

mujoco = pytest.importorskip("mujoco")

XML = """<mujoco><compiler angle="radian"/><option gravity="0 0 {gravity}"/><worldbody>
<geom type="plane" size="3 3 1" friction="0.5"/>
<body pos="{table}" name="table"><geom type="box" size="0.1 0.1 0.02" friction="0.5"/></body>
<body pos="0 0 {height}" quat="{tilt}" name="dumbbell"><freejoint/>
  <inertial pos="{centre} 0 0.01" mass="1" diaginertia="0.01 0.01 0.01"/>
  <geom name="left" pos="-0.1 0 0" size="0.05" friction="{friction}" margin="{margin}"/>
  <geom pos="0.1 0 0" size="0.05" friction="0.1" contype="{contype}" conaffinity="0"/>
</body>
<body pos="0.1 0 0.4"><freejoint/><geom size="0.04" contype="0" conaffinity="2" name="bead"/></body>
<body pos="2 0 1"><joint name="axle" axis="{axis}" ref="{ref}" range="{range}"/>
  <inertial pos="0.2 0 0" mass="{mass}" diaginertia="{inertia} {inertia} {inertia}"/>
  <geom size="0.1" pos="0.2 0 0" contype="0" conaffinity="0"/><site pos="{site} 0 0"/>
</body>
</worldbody><contact>{pair}</contact>
<actuator><motor joint="axle" ctrlrange="-{ctrl} {ctrl}" forcerange="{force}"/></actuator>
</mujoco>"""
USUAL = {
    **{"gravity": -9.81, "table": "1 0 0.05", "height": 0.2, "tilt": "1 0 0 0", "centre": 0.01},
    **{"mass": 1, "inertia": 0.01, "friction": 0.1, "margin": 0, "contype": 1, "axis": "0 1 0"},
    **{"ref": 0, "range": "0 0", "site": 0, "pair": "", "ctrl": 1, "force": "0 0"},
}


class Robot(gymnasium.Env):
    """Copies from its model what Gymnasium's `MujocoEnv` does."""

    observation_space = gymnasium.spaces.Box(-np.inf, np.inf, (18,), np.float64)

    def __init__(self, **numbers):
        self.physics = mujoco.MjModel.from_xml_string(XML.format(**USUAL | numbers))
        self.state = mujoco.MjData(self.physics)
        self.init_qpos = self.state.qpos.copy()
        self.action_space = gymnasium.spaces.Box(*np.float32(self.physics.actuator_ctrlrange.T))

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        mujoco.mj_resetData(self.physics, self.state)
        self.state.qpos, self.state.qvel[0] = self.init_qpos, 0.3
        return np.r_[self.state.qpos, 0, 0, 0], {}

    def step(self, action):
        self.state.ctrl = action
        mujoco.mj_step(self.physics, self.state, 300)
        return np.r_[self.state.qpos, self.state.site_xpos[0]], 0.0, True, False, {}


class Maze(gymnasium.Env):
    """Holds a robot, as Gymnasium-Robotics' mazes do."""

    observation_space = Robot.observation_space

    def __init__(self, **numbers):
        self.robot = Robot(**numbers)
        self.action_space, self.models = self.robot.action_space, [self.robot.physics]

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        return self.robot.reset(seed=seed)

    def step(self, action):
        return self.robot.step(action)


def outcome(env):
    env.reset(seed=0)
    return env.step(env.action_space.high)[0]


# The attributes of a model, and the same change to its XML.
CHANGES = {
    "gravity": ({"opt.gravity[2]": -3.0}, {"gravity": -3}),
    "mass": ({"body_mass[4]": 4.0}, {"mass": 4, "inertia": 0.04}),
    "mass and inertia": (
        {"body_inertia[4]": 0.002, "body_mass[4]": 4.0},
        {"mass": 4, "inertia": 0.002},
    ),
    "mass, and another's inertia": (
        {"body_mass[4]": 4.0, "body_inertia[1]": 1.0},
        {"mass": 4, "inertia": 0.04},
    ),
    "centre of mass": ({"body_ipos[2, 0]": 0.09}, {"centre": 0.09}),
    "first position": ({"qpos0[2]": 0.5}, {"height": 0.5}),
    "free body's position": ({"body_pos[2, 2]": 0.5}, {"height": 0.5}),
    "free body's turn": ({"body_quat[2]": [2, 0, 1, 0]}, {"tilt": "2 0 1 0"}),
    "fixed body's position": ({"body_pos[1]": [0, 0, 0.05]}, {"table": "0 0 0.05"}),
    "joint's reference": ({"qpos0[14]": 0.3}, {"ref": 0.3}),
    "joint's axis": ({"jnt_axis[2]": [0, 2, 2]}, {"axis": "0 2 2"}),
    "new joint limit": ({"jnt_range[2]": [-0.2, 0.2]}, {"range": "-0.2 0.2"}),
    "new force limit": ({"actuator_forcerange[0]": [-0.1, 0.1]}, {"force": "-0.1 0.1"}),
    "controls": ({"actuator_ctrlrange": [[-3, 3]]}, {"ctrl": 3}),
    "friction": ({"geom_friction[2, 0]": 2.0}, {"friction": 2}),
    "margin": ({"geom_margin[2]": 0.05}, {"margin": 0.05}),
    "contact type": ({"geom_contype[3]": 3}, {"contype": 3}),
    "numbered body": ({"body(4).mass": 4.0}, {"mass": 4, "inertia": 0.04}),
    "named body": ({'body("dumbbell").pos[2]': 0.5}, {"height": 0.5}),
    "named geom": ({"geom('left').friction[0]": 2.0}, {"friction": 2}),
    "named joint": ({"joint(axle).range": [-0.2, 0.2]}, {"range": "-0.2 0.2"}),
    "named joint's position": ({"joint(axle).qpos0[0]": 0.3}, {"ref": 0.3}),
    "numbered actuator": ({"actuator(0).ctrlrange": [-3, 3]}, {"ctrl": 3}),
    "site": ({"site_pos[0, 0]": 0.5}, {"site": 0.5}),
}


@pytest.mark.parametrize(
    ("kind", "holder"), [(Robot, "physics"), (Maze, "robot.physics"), (Maze, "models[0]")]
)
@pytest.mark.parametrize("change", CHANGES)
def test_an_edited_model_moves_as_a_compiled_one(change, kind, holder):
    attributes, in_xml = CHANGES[change]
    edited, right = kind(), outcome(kind(**in_xml))
    write_nested(edited, {f"{holder}.{path}": x for path, x in attributes.items()})
    np.testing.assert_allclose(outcome(edited), right, atol=1e-6)
    assert np.abs(outcome(kind()) - right).max() > 1e-4


@pytest.mark.parametrize(
    ("path", "usual", "other"),
    [
        ("body_mass[4]", 1.0, 5.0),
        ("qpos0[2]", 0.2, 0.6),
        ("body_pos[2, 2]", 0.2, 0.6),
        ("jnt_range[2]", [0, 0], [-0.1, 0.1]),
        ("actuator_ctrlrange[0]", [-1, 1], [-2, 2]),
    ],
)
def test_an_edit_leaves_no_trace_in_the_next(path, usual, other):
    env = Robot()
    for value in (other, usual):
        write_nested(env, {f"physics.{path}": value})
    np.testing.assert_array_equal(outcome(env), outcome(Robot()))


@pytest.mark.parametrize(
    ("kind", "name", "attribute"),
    [
        ("body", "torso", "mass"),
        ("body", "aux_2", "inertia"),
        ("geom", "floor", "friction"),
        ("joint", "root", "qpos0"),
        ("joint", "root", "armature"),
        ("joint", "hip_2", "damping"),
        ("joint", "ankle_4", "qpos_spring"),
        ("actuator", 3, "gear"),
    ],
)
def test_a_named_element_is_the_one_that_mujoco_shows(kind, name, attribute):
    ant, path = gymnasium.make("Ant-v5").unwrapped, f"model.{kind}({name!r}).{attribute}"
    shown = getattr(getattr(ant.model, kind)(name), attribute)
    shown[:] = 7 + np.arange(shown.size)
    np.testing.assert_array_equal(read(ant, path), shown.squeeze(), strict=True)


def test_gymnasiums_robots_take_their_bounds_and_first_state_from_the_edited_model():
    wider = {"model.actuator_ctrlrange": [[-6.0, 6.0]]}
    pendulum = jaxcur.Gymnasium.create("InvertedPendulum-v5", attributes=wider)
    np.testing.assert_array_equal(pendulum.action_bounds, [[-6], [6]])
    ant = gymnasium.make("Ant-v5", reset_noise_scale=0).unwrapped
    write_nested(ant, {"model.qpos0[2]": 0.95})
    assert ant.reset(seed=0)[0][0] == 0.95


@pytest.mark.parametrize(
    ("path", "value", "message"),
    [
        ("geom_rbound[1]", 0.4, "cannot change geom_rbound in a compiled model"),
        ("body_parentid[2]", 1, "cannot change body_parentid in a compiled model"),
        ("dof_invweight0[0]", 9.0, "computes that attribute from other numbers"),
        ("body_subtreemass[2]", 9.0, "computes that attribute from other numbers"),
        ("body_ipos[3, 0]", 0.01, "compiled body 3 as symmetric"),
        ("geom_contype[5]", 1, "geom 5 was compiled without collisions"),
        ("body_mass[2]", -1.0, "cannot be negative, as that of body 'dumbbell'"),
        ("geom_size[1]", 0.4, "no source with the same geoms"),
        ("body(dumbell).mass", 1.0, "no body 'dumbell'; choose from world, table, dumbbell, or"),
        ("actuator(1).gear", 1.0, r"no actuator 1; write actuator\(0\) to actuator\(0\)"),
        ("tendon(a).range", 1.0, "no tendon 'a'; it has none"),
        ("joint(axle).dampng", 1.0, "did you mean 'damping'"),
        ("bodies(table).mass", 1.0, "did you mean 'body'"),
        ("body(table)", 1.0, "needs one of its attributes"),
        ("body(table).parentid", 1, "cannot change body_parentid in a compiled model"),
        ("jnt_axis[2]", 0.0, "cannot be all zeros"),
    ],
)
def test_what_a_compiled_model_cannot_follow_is_refused(path, value, message):
    with pytest.raises(jaxcur.InputError, match=message):
        write_nested(Maze(), {f"robot.physics.{path}": value})


def family(key, low, high, **numbers):
    vary = {f"attributes.physics.{key}": {"low": low, "high": high}}
    domain = jaxcur.Gymnasium.create(lambda: Robot(**numbers))
    task = jaxcur.Task("t", domain, max_steps=1, steps=64, vary=vary)
    return jaxcur.Experiment([task], "t", agent={"kind": "ppo"}).family


PAIRS = '<pair geom1="left" geom2="bead"/>'


@pytest.mark.parametrize(
    ("key", "numbers", "message"),
    [
        ("geom_friction[2, 0]", {}, "greater friction of its two geoms"),
        ("geom_friction[2, 2]", {}, "condim"),
        ("geom_friction[4, 0]", {"pair": PAIRS}, "vary pair_friction"),
        ("geom_solref[5, 0]", {}, "collide with nothing"),
        ("body_mass[1]", {}, "fixed to the world"),
        ("jnt_margin[2]", {}, "jnt_limited is off"),
        ("opt.wind[0]", {}, "no density"),
    ],
)
def test_an_axis_that_the_physics_never_reads_is_refused(key, numbers, message):
    with pytest.raises(jaxcur.InputError, match=f"can have no effect: .*{message}"):
        family(key, 0.1, 0.4, **numbers)


def test_an_axis_that_random_play_does_not_meet_is_kept():
    """Nothing reaches the table, though something could."""
    assert len(family("geom_friction[1, 0]", 0.1, 0.9).listing.parameters) == 1
