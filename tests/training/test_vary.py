"""`train` on spaces of tasks: numbers that `reset` receives, and a target of many tasks."""

import dataclasses
import json

import gymnasium
import jax.numpy as jnp
import numpy as np
import pytest

import jaxcur
from jaxcur.training.folder import read_checkpoint

AGENT = {"kind": "ppo", "hidden": [8], "horizon": 16, "envs": 4, "minibatches": 1}


@dataclasses.dataclass(frozen=True)
class Pay:
    """Pays its wage and its bonus, whatever is done."""

    wage: float = 1.0
    bonus: float = 0.0
    actions = ("a", "b")
    variables = (jaxcur.Variable("x", 0, 1),)

    def reset(self, key):
        return jnp.float32(0)

    def step(self, key, state, action):
        return state, self.wage + self.bonus, True, self.wage < 2

    def observe(self, state):
        return state[None]


class PayEnv(gymnasium.Env):
    """The same in Python, over three steps."""

    observation_space = gymnasium.spaces.Box(0, 1, (1,))
    action_space = gymnasium.spaces.Discrete(2)

    def __init__(self, wage=1.0, bonus=0.0):
        self.terms, self.bonus = {"wages": np.array([0.0, wage])}, bonus

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.time, self.extra = 0, (options or {}).get("extra", 0)
        return np.zeros(1, np.float32), {}

    def step(self, action):
        self.time += 1
        wage = self.terms["wages"][1] + self.extra
        reward, info = (wage + self.bonus) / 3, {"is_success": wage < 2}
        return np.zeros(1, np.float32), reward, self.time == 3, False, info


def experiment(domain, steps=8192, agent=AGENT, metrics=None, **axes):
    task = jaxcur.Task("pay", domain, max_steps=3, **axes)
    return jaxcur.Experiment([task], "pay", total_steps=steps, agent=agent, metrics=metrics or {})


@pytest.mark.parametrize(
    ("domain", "key", "spread"),
    [
        (Pay, "wage", jaxcur.Spread(1.0, 3.0)),
        (PayEnv, "wage", {"low": 1, "high": 3}),
        (PayEnv, "attributes.terms.wages", {"low": 1, "high": 3, "scale": True}),
        (Pay, "wage", {"low": 0, "high": 2, "offset": True}),
        (PayEnv, "attributes.terms.wages", {"low": 0, "high": 2, "offset": True}),
        (PayEnv, "options.extra", {"low": 0.0, "high": 2.0}),
    ],
)
def test_episodes_get_their_numbers_and_evaluation_draws_the_target(domain, key, spread):
    """The target pays 2 + 0.25 × 40 on average. Each score has to reach the task that earned it."""
    domain = Pay() if domain is Pay else jaxcur.Gymnasium.create(PayEnv)
    bonus = jaxcur.Choice([0.0, 40.0], [3, 1])
    metrics = {"evaluation_episodes": 400}
    setup = experiment(domain, metrics=metrics, vary={key: spread, "bonus": bonus})
    assert len(setup.family.tasks) == 2
    training = jaxcur.train(setup, workers=1)
    assert training.first.final_return == pytest.approx(12, abs=3)
    scores = training.history.recent_scores()[training.history.axis_rows(0)]
    np.testing.assert_allclose(np.delete(scores, 4), [1] * 4 + [0] * 4)
    assert "The worst values are" in training.first.explanation


def test_a_range_has_no_grid_and_the_final_task_keeps_its_own_value():
    domain = jaxcur.Gymnasium.create(PayEnv)
    paid, easier = set(), {"attributes.terms.wages[1]": {"from": 5.0}}

    def success(episode):
        (wage,) = episode.task.values()
        paid.add(wage)
        assert episode.total_reward == pytest.approx(wage, rel=1e-5)
        return wage > 3

    setup = experiment(domain, metrics={"success": success}, easier=easier)
    assert jaxcur.train(setup, workers=1).first.final_return == pytest.approx(1)
    assert len(paid) > 100 and len(setup.family.tasks) == 1
    with_sarsa = experiment(Pay(), agent={}, easier={"wage": {"from": 5.0}})
    assert len(with_sarsa.family.tasks) == 9


@pytest.mark.slow
@pytest.mark.parametrize("in_python", [False, True])
def test_a_run_on_a_spread_goes_on_as_it_would_have(in_python, tmp_path, no_report):
    domain = jaxcur.Gymnasium.create(PayEnv) if in_python else Pay()
    setup = experiment(domain, 3 * 8192, vary={"wage": jaxcur.Spread(1.0, 3.0)})
    jaxcur.train(setup, out=tmp_path / "whole", workers=1)
    for steps in (8192 + 640, None):
        jaxcur.train(setup, out=tmp_path / "parts", total_steps=steps, workers=1)
    whole, parts = (read_checkpoint(tmp_path / x / "auto-0").arrays for x in ("whole", "parts"))
    # The earlier end has had an evaluation of its own, and that agent may be among the best.
    for name in (name for name in whole if not name.startswith(("best/", "candidates/"))):
        np.testing.assert_array_equal(whole[name], parts[name], name)
    wider = experiment(domain, 3 * 8192, vary={"wage": jaxcur.Spread(1.0, 4.0)})
    with pytest.raises(jaxcur.InputError, match="differs in the axes"):
        jaxcur.train(wider, out=tmp_path / "whole")


@pytest.mark.slow
def test_32_axes_of_lists_ranges_and_items_need_no_listing():
    fields = [(f"p{index}", float, 1.0) for index in range(31)]

    def step(self, key, state, action):
        return state, self.bonus + sum(getattr(self, name) for name, *_ in fields), True

    wide = dataclasses.make_dataclass(
        "Wide", fields, bases=(Pay,), namespace={"step": step}, frozen=True
    )
    easier = {
        name: [0, 0.5] if index % 2 else {"from": 0.0}
        for index, (name, *_) in enumerate(fields[1:])
    }
    setup = experiment(wide(), easier=easier, vary={"p0": jaxcur.Items(3), "bonus": [-1, 1]})
    training = jaxcur.train(setup, ["auto", "adr", "none"], workers=1)
    assert len(setup.family.tasks) == 1 and len(setup.family.family.axes) == 32
    for (run,) in training.teachers.values():
        assert run.final_return == pytest.approx(31, abs=0.4)  # Three standard errors.


def load(tmp_path, vary, keys='env = "CartPole-v1"', kind="ppo"):
    (path := tmp_path / "vary.toml").write_text(
        f'domain = "gymnasium"\nfinal = "t"\ntotal_steps = 2048\nagent = {{ kind = "{kind}" }}\n'
        f'[[tasks]]\nname = "t"\n{keys}\n[tasks.vary]\n{vary}\n'
    )
    return jaxcur.load_experiment(path)


def lent(setup, **values):
    """The environment of a training episode with these values."""
    listing, family = setup.family.listing, setup.family.family
    task = listing.task_values(family.places([family.final | values]))
    parameters = {key: x[0] for key, x in task.parameters.items()}
    (pool,) = setup.family.tasks[task.index[0]].compiled_form().pools
    return pool.varying(tuple(parameters)).lend(parameters)


def test_a_file_has_each_kind_of_axis_and_derived_values_follow(tmp_path):
    vary = """
    attributes.masspole = { low = 0.5, high = 2.0, scale = true, log = true }
    attributes.gravity = { low = 5, high = 20 }
    wrappers.DelayObservation.delay = { low = 0, high = 2 }
    sutton_barto_reward = { values = [false, true], weights = [3, 1] }
    """
    keys = 'env = "CartPole-v1"\nwrappers = [{ name = "DelayObservation", delay = 1 }]'
    setup = load(tmp_path, vary, keys)
    axes = setup.family.family.axes
    assert (axes["attributes.masspole"].start, axes["attributes.gravity"].start) == (1, 9.8)
    assert len(setup.family.tasks) == 6
    env = lent(setup, **{"attributes.masspole": 2.0, "wrappers.DelayObservation.delay": 2})
    assert (env.unwrapped.total_mass, env.delay) == (pytest.approx(1.2), 2)


def test_a_choice_in_a_file_brings_its_own_lists(tmp_path):
    vary = 'env."CartPole-v1" = { sutton_barto_reward = [true, false] }\nenv."CartPole-v0" = {}'
    with pytest.warns(DeprecationWarning):
        tasks = load(tmp_path, vary).family.tasks
    assert [(task.max_steps, dict(task.domain.arguments)) for task in tasks] == [
        (500, {"sutton_barto_reward": True}),
        (500, {"sutton_barto_reward": False}),
        (200, {}),
    ]


@pytest.mark.parametrize(
    ("vary", "message"),
    [
        ("attributes.gravity = { low = 5, hihg = 20 }", "did you mean 'high'"),
        ("attributes.gravity = { from = 5, to = 9.8 }", "belongs under `easier`"),
        ("attributes.gravty = { low = 5.0, high = 20 }", "did you mean 'gravity'"),
        ('"attributes.gravity[" = [1, 2]', "is no path"),
        ('"attributes.gravity[0]" = [1, 2]', "is no index"),
        ("attributes.screen = { low = 1, high = 2, scale = true }", "own value, and that is None"),
        ("attributes.screen = { low = 1, high = 2, offset = true }", "adds to the task's own"),
        ("attributes.tau = { low = 1, high = 2, offset = true, log = true }", "cannot have log"),
        ("attributes.tau = { low = 1, high = 2, offset = true, scale = true }", "have scale"),
        ("attributes.tau = { low = 1, high = 2, each = 1 }", "each should be true or false"),
        ("attributes.tau = { low = 1, high = 2, each = true }", "elements of an array"),
        ("options.low = { low = 1, high = 2, each = true }", "under the `attributes`"),
        ("'attributes.spec.body(torso).mass' = [1, 2]", "only a MuJoCo model"),
        ("max_steps = { low = 10.0, high = 20 }", "max_steps"),
        ("wrappers.Delay.delay = [1, 2]", "under `wrappers`"),
        ('options.row = { items = 3, features = "absent.npy" }', "absent.npy is no array"),
    ],
)
def test_a_bad_axis_is_named(vary, message, tmp_path):
    with pytest.raises(jaxcur.InputError, match=message):
        load(tmp_path, vary)


def test_what_cannot_evaluate_a_distribution_refuses_it(tmp_path):
    with pytest.raises(jaxcur.InputError, match="vary needs the built-in PPO"):
        load(tmp_path, "attributes.gravity = [5.0, 9.8]", kind="sarsa")
    with pytest.raises(jaxcur.InputError, match="a search needs one final task"):
        jaxcur.Evaluator(load(tmp_path, "attributes.gravity = [5.0, 9.8]"), workers=1)


def test_a_number_that_others_are_made_from_is_no_parameter():
    class Doubled(Pay):
        def __init__(self, wage=1.0, bonus=None):
            vars(self).update(wage=wage, bonus=wage)

    assert len(experiment(Doubled(), easier={"wage": {"from": 5.0}}).family.tasks) == 9
    with pytest.raises(jaxcur.InputError, match="other values are made from it"):
        experiment(Doubled(), vary={"wage": jaxcur.Spread(1.0, 3.0)})


@pytest.mark.slow
def test_a_mujoco_model_moves_as_one_compiled_with_those_values(tmp_path):
    mujoco = pytest.importorskip("mujoco")
    vary = """
    "attributes.model.opt.gravity[2]" = { low = -14.0, high = -6.0 }
    attributes.model.body_mass = { low = 0.5, high = 2.0, scale = true }
    attributes.model.geom_friction = { low = 0.5, high = 2.0, scale = true }
    """
    setup = load(tmp_path, vary, keys := 'env = "Hopper-v5"')
    values = dict(zip(setup.family.family.axes, [-7.0, 2.0, 0.5], strict=True))
    ours, theirs = lent(setup, **values), gymnasium.make("Hopper-v5").unwrapped
    spec = mujoco.MjSpec.from_file(theirs.fullpath)
    spec.option.gravity[2] = -7
    for geom in spec.geoms:
        geom.density, geom.friction = 2 * geom.density, 0.5 * geom.friction
    theirs.model = spec.compile()
    theirs.data = mujoco.MjData(theirs.model)
    for env in (ours, theirs):
        env.reset(seed=0)
    for _ in range(60):  # It lands, so contacts count too.
        np.testing.assert_allclose(*(x.step(np.full(3, 0.1))[0] for x in (ours, theirs)), atol=1e-4)
    with pytest.raises(jaxcur.InputError, match="cannot change geom_rbound in a compiled model"):
        load(tmp_path, "attributes.model.geom_rbound = { low = 1, high = 2, scale = true }", keys)
    with pytest.raises(jaxcur.InputError, match="`reset` sets it again"):
        load(tmp_path, '"attributes.data.qpos[0]" = { low = 1.0, high = 2.0 }', keys)


@pytest.mark.slow
def test_the_command_checks_trains_and_plays_a_spread(command, tmp_path):
    load(tmp_path, "attributes.gravity = { low = 5, high = 20 }")
    path, out = tmp_path / "vary.toml", tmp_path / "run"
    assert "gravity: 5 to 20, all of them in the target" in command("check", path)[1]
    flags = f"--out={out}", "--json", "--trials=2", "--workers=2"
    assert len(json.loads(command("train", path, *flags)[1])["teachers"]["auto"]["steps"]) == 2
    assert "drawn from the target" in (out / "report.html").read_text()
    assert (
        command("play", out, "--axis=attributes.gravity", "--episodes=2")[1].count("gravity=") == 9
    )


@pytest.mark.parametrize("key", ["vary.attributes.m", 'vary."attributes.m"'])
def test_an_id_takes_an_axis_as_an_override(key):
    setup = jaxcur.load_experiment("Pendulum-v1", overrides={key: {"low": 0.5, "high": 2}})
    assert setup.family.family.axes == {"attributes.m": jaxcur.Spread(0.5, 2, start=1.0)}


def test_an_array_that_the_action_indexes_can_vary():
    vary = {"available_torque": {"low": 0.5, "high": 2.0, "scale": True}}
    experiment = jaxcur.load_experiment("gymnax/Acrobot-v1", overrides={"vary": vary})
    assert len(experiment.family.listing.parameters) == 1
