"""`each`: one axis from which every element of an array is drawn on its own."""

import contextlib
import json

import gymnasium
import numpy as np
import pytest

import jaxcur
from jaxcur.envs.gymnasium.python_vector_env import PythonVectorEnv
from jaxcur.envs.gymnasium.snapshots import sound_snapshots
from jaxcur.tasks.nesting import axes_from_json
from jaxcur.training.folder import read_checkpoint
from jaxcur.training.played_tasks import played_tasks

AGENT = {"kind": "ppo", "hidden": [8], "horizon": 16, "envs": 4, "minibatches": 1}
OWN = np.array([2.0, -4.0, 0.0])


class Weights(gymnasium.Env):
    """Shows its weights, and pays the first."""

    observation_space = gymnasium.spaces.Box(-np.inf, np.inf, (3,), np.float64)
    action_space = gymnasium.spaces.Discrete(2)

    def __init__(self):
        self.weights = OWN.copy()

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        return self.weights.copy(), {}

    def step(self, action):
        return self.weights.copy(), self.weights[0], True, False, {}


def experiment(**spread):
    vary = {"attributes.weights": {"each": True, **spread}}
    task = jaxcur.Task("t", jaxcur.Gymnasium.create(Weights), max_steps=1, vary=vary)
    metrics = {"evaluation_episodes": 400}
    return jaxcur.Experiment([task], "t", total_steps=512, agent=AGENT, metrics=metrics)


@contextlib.contextmanager
def episodes(setup):
    """Gives a function that starts a training episode at some values, and returns its env."""
    family, listing = setup.family.family, setup.family.listing
    envs = PythonVectorEnv(setup.family.tasks[0].compiled_form().pools, 1)

    def start(seed, *values):
        parameters = None
        if values:
            places = family.places([dict(zip(family.keys, values, strict=True))])
            parameters = {key: x[0] for key, x in listing.task_values(places).parameters.items()}
        envs.reset(0, 0, seed, parameters)
        return envs.envs[0]

    with contextlib.closing(envs):
        yield start


@pytest.mark.parametrize(
    ("spread", "width", "least", "greatest"),
    [
        ({"low": 0.5, "high": 3, "scale": True}, 1.0, [1, -12, 0], [6, -2, 0]),
        ({"low": 0.5, "high": 3, "scale": True}, 0.5, [1.5, -8, 0], [4, -3, 0]),
        ({"low": -1, "high": 2, "offset": True}, 1.0, [1, -5, -1], [4, -2, 2]),
        ({"low": -1, "high": 2, "offset": True, "start": 2}, 0.5, [2.5, -3.5, 0.5], [4, -2, 2]),
        ({"low": 1, "high": 3}, 0.5, [1.5] * 3, [2.5] * 3),
        ({"low": 0.25, "high": 16, "scale": True, "log": True}, 0.5, [1, -16, 0], [8, -2, 0]),
    ],
)
def test_elements_are_uniform_and_independent_within_the_width(spread, width, least, greatest):
    with episodes(experiment(**spread)) as start:
        draws = np.array([start(seed, width).unwrapped.weights.copy() for seed in range(1000)])
    varies = np.not_equal(least, greatest)
    assert not draws[:, ~varies].any()
    rows = np.vstack([least, greatest, draws])[:, varies]
    rows = np.log(np.abs(rows)) if spread.get("log") else rows
    shares = (rows[2:] - rows[0]) / (rows[1] - rows[0])
    assert shares.min() >= 0 and shares.max() <= 1
    # By chance, either bound is passed less than once in 10,000 seeds.
    assert np.abs(np.sort(shares, axis=0).T - np.linspace(0, 1, 1000)).max() < 0.08
    assert abs(np.corrcoef(shares.T)[0, 1]) < 0.13


def test_a_seed_decides_the_draws_and_the_task_keeps_its_own_values():
    with episodes(experiment(low=0.5, high=3, scale=True)) as start:
        first, other, again, narrow, plain = (
            start(*episode).unwrapped.weights.tolist()
            for episode in [(1, 1.0), (2, 1.0), (1, 1.0), (1, 0.0), (1,)]
        )
    assert first == again != other
    assert narrow == plain == OWN.tolist()


@pytest.mark.parametrize("teacher", ["auto", "none"])
def test_evaluation_draws_at_the_whole_width(teacher):
    """The first weight is then even from 2 to 10. The tolerance is four standard errors."""
    training = jaxcur.train(experiment(low=1, high=5, scale=True), teacher, workers=1)
    assert training.first.final_return == pytest.approx(6, abs=0.47)


def test_the_axis_is_saved_with_its_spread():
    family = experiment(low=0.5, high=3, scale=True, log=True).family.family
    assert axes_from_json(json.loads(json.dumps(family.to_json()))["axes"], {}) == family.axes


def test_a_compiled_domain_refuses():
    vary = {"available_torque": {"low": 0.5, "high": 2.0, "scale": True, "each": True}}
    with pytest.raises(jaxcur.InputError, match="`attributes` of a Gymnasium task"):
        jaxcur.load_experiment("gymnax/Acrobot-v1", overrides={"vary": vary})


HOPPER = """
domain = "gymnasium"
final = "hopper"
total_steps = 1536
agent = { kind = "ppo", hidden = [8], horizon = 16, envs = 4, minibatches = 1 }
metrics = { evaluation_episodes = 4 }

[[tasks]]
name = "hopper"
env = "Hopper-v5"
max_steps = 40

[tasks.vary]
attributes.model.dof_damping = { low = 0.5, high = 2.0, scale = true, each = true }
'attributes.model.body("torso").mass' = { low = -1.0, high = 2.0, offset = true }
'attributes.model.geom("foot_geom").size[1]' = { low = 0.1, high = 0.3 }
"""


@pytest.fixture
def hopper(tmp_path):
    pytest.importorskip("mujoco")
    (path := tmp_path / "hopper.toml").write_text(HOPPER)
    return path


def test_a_robot_gets_each_kind_of_number_and_the_next_episode_none(hopper):
    usual, setup = gymnasium.make("Hopper-v5").unwrapped.model, jaxcur.load_experiment(hopper)
    assert [axis.start for axis in setup.family.family.axis_list[1:]] == [0, 0.195]
    with episodes(setup) as start:
        model = start(0, 1.0, 1.5, 0.25).unwrapped.model
        assert len(set(model.dof_damping[3:])) == 3 and not model.dof_damping[:3].any()
        assert model.body("torso").mass == pytest.approx(usual.body("torso").mass + 1.5)
        assert model.geom("foot_geom").rbound == pytest.approx(0.25 + 0.06)
        for values in [(0.0, 0.0, 0.195), ()]:
            model = start(0, *values).unwrapped.model
            for name in ("dof_damping", "body_mass", "body_inertia", "geom_rbound"):
                np.testing.assert_allclose(getattr(model, name), getattr(usual, name), rtol=1e-6)


def test_a_snapshot_fits_another_robot_of_the_same_seed(hopper):
    drawn = {"model.geom(foot_geom).size[:2]": [[0.04, 0.1], [0.08, 0.3]]}
    attributes = {f"uniform({path})": ends for path, ends in drawn.items()}
    assert sound_snapshots(jaxcur.Gymnasium.create("Hopper-v5", attributes=attributes).make_env)


@pytest.mark.parametrize(
    "key",
    [
        "vary.attributes.model.body(torso).mass",
        "vary.'attributes.model.body(\"torso\").mass'",
        "vary.attributes.model.body('torso').mass",
    ],
)
def test_an_override_replaces_a_files_axis_however_it_is_quoted(key, hopper):
    setup = jaxcur.load_experiment(hopper, overrides={key: {"low": 2.0, "high": 3.0}})
    assert [axis.ends for axis in setup.family.family.axis_list] == [(0, 1), (2, 3), (0.1, 0.3)]


@pytest.mark.parametrize(
    ("path", "spread", "message"),
    [
        ("body_mass", {"scale": True}, "set some of the same numbers"),
        ("body_mass[2:]", {"low": -2.8, "offset": True, "each": True}, "that of body 'leg'"),
        ("body(a.b).mass", {}, "no body 'a.b'; choose from world, torso, thigh, leg, foot"),
        ("actuator_ctrlrange", {"scale": True, "each": True}, "the actions' bounds"),
        ("geom_friction[:, 2]", {"each": True}, "can have no effect"),
    ],
)
def test_a_bad_axis_of_a_robot_is_refused(path, spread, message, hopper):
    overrides = {f"vary.attributes.model.{path}": {"low": 0.5, "high": 2.0, **spread}}
    with pytest.raises(jaxcur.InputError, match=message):
        jaxcur.load_experiment(hopper, overrides=overrides)


@pytest.mark.slow
def test_a_run_on_a_drawn_robot_goes_on_as_it_would_have(hopper, command, tmp_path, no_report):
    assert "each element is drawn from 0.5 to 2" in command("check", hopper)[1]
    jaxcur.train(jaxcur.load_experiment(hopper), out=tmp_path / "whole", workers=1)
    for steps, workers in [(640, 1), (None, 2)]:
        setup = jaxcur.load_experiment(hopper)
        jaxcur.train(setup, out=tmp_path / "parts", total_steps=steps, workers=workers)
    whole, parts = (read_checkpoint(tmp_path / x / "auto-0").arrays for x in ("whole", "parts"))
    # The earlier end has had an evaluation of its own, and that agent may be among the best.
    for name in (name for name in whole if not name.startswith(("best/", "candidates/"))):
        np.testing.assert_array_equal(whole[name], parts[name], name)
    together = {"vary.attributes.model.dof_damping.each": False}
    with pytest.raises(jaxcur.InputError, match="differs in the axes"):
        jaxcur.train(jaxcur.load_experiment(hopper, overrides=together), out=tmp_path / "whole")


def test_play_draws_the_elements_when_it_draws_from_vary():
    final, rng = experiment(low=2, high=3, scale=True).family.final, np.random.default_rng(0)
    (row,) = played_tasks(final, 1, axis=None, values=None, draws=rng).values()
    assert row[0].values == {"attributes.weights": 1.0}
    first, second, _ = row[0].task.domain.make_env().reset(seed=0)[0] / [2, -4, 1]
    assert 2 < first < 3 and 2 < second < 3 and first != second
