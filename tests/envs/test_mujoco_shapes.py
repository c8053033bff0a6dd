"""A model whose geoms were resized or moved, beside one compiled from XML with those shapes."""

import gymnasium
import numpy as np
import pytest

import jaxcur
from jaxcur.envs.gymnasium.attributes import write_nested

mujoco = pytest.importorskip("mujoco")

XML = """<mujoco><compiler angle="radian"/>
<asset><mesh name="wedge" vertex="0 0 0  0.3 0 0  0 0.2 0  0 0 0.1"/>
  <texture name="grid" type="2d" builtin="checker" width="8" height="8"/>
  <material name="grid" texture="grid"/></asset>
<worldbody>
<geom name="floor" type="plane" size="3 3 1" material="grid"/>
<geom name="step" type="box" pos="{step_x} 0 0" size="0.2 0.3 {step}" {step_turn}/>
<body name="sled" pos="0 0 0.5"><freejoint/>
  <geom name="hull" type="box" size="{hull} 0.05 0.04" {hull_mass}/>
  <geom name="runner" type="capsule" fromto="-{runner} 0.1 -0.1 {runner} 0.1 -0.1" size="0.02"/>
  <frame pos="0 -0.1 0" euler="0 0 1.5707963267948966">
    <geom name="knob" pos="0 {knob} -0.1" size="0.03"/></frame>
</body>
<body name="ball" pos="2 0 0.5"><freejoint/><geom name="ball" size="{ball}"/></body>
<body name="rock" pos="-2 0 0.3"><freejoint/>
  <geom name="rock" type="mesh" mesh="wedge" pos="0 0 {rock}"/></body>
</worldbody></mujoco>"""
USUAL = {
    **{"step_x": 1, "step": 0.05, "step_turn": 'euler="0 0 0"', "hull": 0.1, "hull_mass": ""},
    **{"runner": 0.1, "knob": 0.05, "ball": 0.05, "rock": 0},
}


class Yard(gymnasium.Env):
    observation_space = gymnasium.spaces.Box(-np.inf, np.inf, (21,), np.float64)
    action_space = gymnasium.spaces.Discrete(2)

    def __init__(self, **numbers):
        self.source = XML.format(**USUAL | numbers)
        self.model = mujoco.MjModel.from_xml_string(self.source)
        self.data = mujoco.MjData(self.model)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        mujoco.mj_resetData(self.model, self.data)
        self.data.qvel[3:6] = 3, 2, 1  # The sled tumbles, so its inertia counts.
        return self.data.qpos.copy(), {}

    def step(self, action):
        mujoco.mj_step(self.model, self.data, 250)
        return self.data.qpos.copy(), 0.0, True, False, {}


def outcome(env):
    env.reset(seed=0)
    return env.step(0)[0]


def edited(env, attributes):
    write_nested(env, {f"model.{path}": value for path, value in attributes.items()})
    return env


ROCK_HEIGHT = Yard().model.geom("rock").pos[2]  # Of the mesh's centre.
# The attributes of a model, the same change to its XML, and any numbers that both start from.
CHANGES = {
    "a step comes under a body": ({"geom(step).pos[0]": 0.1}, {"step_x": 0.1}, {}),
    "a step grows": ({"geom(step).size[2]": 0.3}, {"step": 0.3}, {"step_x": 0}),
    "a step tilts": (
        {"geom(step).quat": [5, 0, 1, 0]},
        {"step_turn": 'quat="5 0 1 0"'},
        {"step_x": 0},
    ),
    "a ball outgrows its bounds": ({"geom_size[5, 0]": 0.3}, {"ball": 0.3}, {}),
    "mass follows from density": ({"geom(hull).size[0]": 0.3}, {"hull": 0.3}, {}),
    "a mass in the XML stays": (
        {"geom(hull).size[0]": 0.3},
        {"hull": 0.3},
        {"hull_mass": 'mass="2"'},
    ),
    "a capsule between two points": ({"geom(runner).size[1]": 0.25}, {"runner": 0.25}, {}),
    "a geom in a frame": ({"geom(knob).pos[0]": -0.15}, {"knob": 0.15}, {}),
    "a mesh moves": ({"geom(rock).pos[2]": ROCK_HEIGHT + 0.1}, {"rock": 0.1}, {}),
}


@pytest.mark.parametrize("change", CHANGES)
def test_a_reshaped_model_moves_as_one_written_with_that_shape(change):
    attributes, in_xml, shared = CHANGES[change]
    ours, right = edited(Yard(**shared), attributes), Yard(**shared | in_xml)
    np.testing.assert_allclose(outcome(ours), outcome(right), atol=1e-6)
    assert np.abs(outcome(Yard(**shared)) - outcome(right)).max() > 1e-3
    for name in ("body_mass", "body_inertia", "geom_rbound", "geom_aabb", "dof_invweight0"):
        np.testing.assert_allclose(getattr(ours.model, name), getattr(right.model, name), atol=1e-9)


def test_a_mesh_is_turned_about_its_centre():
    usual, rock = Yard().model.geom("rock"), edited(Yard(), {"geom(rock).quat": [0, 3, 0, 4]})
    np.testing.assert_allclose(rock.model.geom("rock").quat, [0, 0.6, 0, 0.8], atol=1e-12)
    np.testing.assert_allclose(rock.model.body("rock").ipos, usual.pos, atol=1e-12)


def test_a_given_mass_is_spread_over_the_new_shape():
    ball = edited(Yard(), {"body(ball).mass": 3.0, "geom(ball).size[0]": 0.2}).model.body("ball")
    np.testing.assert_allclose([*ball.mass, *ball.inertia], [3, *[0.4 * 3 * 0.2**2] * 3])


def test_a_shape_leaves_no_trace_in_the_next():
    def arrays(env):
        values = {name: getattr(env.model, name) for name in dir(env.model)}
        return {name: x for name, x in values.items() if isinstance(x, np.ndarray)}

    paths = "geom(hull).size[0]", "geom(step).pos[0]", "body(ball).mass", "geom(ball).size[0]"
    rounds = [(0.3, 0, 2, 0.1), (0.1, 0.1, 3, 0.05), (0.1, 0.1, 4, 0.05), (0.1, 1, 1, 0.05)]
    used = Yard()
    for values in rounds:
        attributes = dict(zip(paths, values, strict=True))
        new = edited(Yard(), attributes)
        np.testing.assert_equal(arrays(edited(used, attributes)), arrays(new))
        np.testing.assert_array_equal(outcome(used), outcome(new))


def test_a_constructors_own_edits_stay():
    env = Yard()
    env.model.body("rock").mass, env.model.opt.gravity[2] = 9, -1
    edited(env, {"geom(ball).size[0]": 0.1})
    assert (env.model.body("rock").mass, env.model.opt.gravity[2]) == (9, -1)


def test_a_users_spec_serves_as_the_source_and_is_left_alone():
    env = Yard()
    env.source, env.other = mujoco.MjSpec.from_string(env.source), "absent.xml"
    edited(env, {"geom(ball).size[0]": 0.3})
    np.testing.assert_allclose(outcome(env), outcome(Yard(ball=0.3)), atol=1e-9)
    assert env.source.geom("ball").size[0] == 0.05 and len(env.source.textures) == 1


@pytest.mark.parametrize(
    ("path", "value", "message"),
    [
        ("geom(ball).size[0]", -0.1, "cannot compile that shape: size 0 must be positive"),
        ("geom(rock).size[0]", 0.5, "takes the size of geom 'rock' from its mesh"),
        ("geom(ball).pos[0]", 0.1, "whether body 'ball' is symmetric"),
        ("geom(step).quat", 0.0, "cannot be all zeros"),
    ],
)
def test_a_shape_that_cannot_be_had_is_refused(path, value, message):
    with pytest.raises(jaxcur.InputError, match=message):
        edited(Yard(), {path: value})


@pytest.mark.parametrize("path", ["geom(ball).size[1]", "geom(floor).size[0]"])
def test_a_size_that_the_physics_never_reads_is_refused(path):
    vary = {f"attributes.model.{path}": {"low": 0.1, "high": 0.4}}
    task = jaxcur.Task("t", jaxcur.Gymnasium.create(Yard), max_steps=1, steps=64, vary=vary)
    with pytest.raises(jaxcur.InputError, match="can have no effect: a plane has no edges"):
        jaxcur.Experiment([task], "t", agent={"kind": "ppo"})


def test_hopper_with_a_longer_foot_moves_as_one_from_such_a_file(tmp_path):
    usual = gymnasium.make("Hopper-v5").unwrapped
    with open(usual.fullpath) as file:
        (path := tmp_path / "long.xml").write_text(file.read().replace("0.06 0.195", "0.06 0.3"))
    longer = {'model.geom("foot_geom").size[1]': 0.3}
    envs = [
        jaxcur.Gymnasium.create("Hopper-v5", attributes=longer).make_env(),
        gymnasium.make("Hopper-v5", xml_file=str(path)),
        usual,
    ]
    for env in envs:
        env.reset(seed=0)
    for _ in range(60):  # It lands, so contacts count too.
        ours, right, before = (env.step(np.full(3, 0.1))[0] for env in envs)
        np.testing.assert_allclose(ours, right, atol=1e-9)
    assert np.abs(before - right).max() > 0.01
