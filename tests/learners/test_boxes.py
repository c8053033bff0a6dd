"""Continuous actions fit their Box: in scale, in type and in bounds."""

import gymnasium
import jax
import numpy as np
import onnxruntime
import pytest
from gymnasium.spaces import Box, MultiBinary

import jaxcur
from jaxcur.envs.gymnasium.task_env import TaskEnv
from jaxcur.envs.observations import typical_range
from jaxcur.learners.onnx_export import export_onnx
from jaxcur.learners.ppo.network import fitted_scale
from jaxcur.learners.ppo.objective import RULED_OUT, Distribution

SMALL_PPO = {"kind": "ppo", "hidden": [8], "envs": 4, "horizon": 16, "learning_rate": 0.01}


class Dial(gymnasium.Env):
    """Pays for an action three quarters of the way up its Box, and insists on that space."""

    observation_space = Box(0, 1, (1,))

    def __init__(self, low=-1.0, high=1.0, dtype="float32"):
        self.low, self.high = low, high
        self.action_space = MultiBinary(1) if dtype == "binary" else Box(low, high, (1,), dtype)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        return self.np_random.random(1, np.float32), {}

    def step(self, action):
        assert action.dtype == self.action_space.dtype and action in self.action_space, action
        share = (float(action[0]) - self.low) / (self.high - self.low)
        return np.zeros(1, np.float32), -abs(share - 0.75), True, False, {}


def dial(*box, steps=1024, agent=SMALL_PPO, **keys):
    arguments = dict(zip(("low", "high", "dtype"), box, strict=False))
    domain = jaxcur.Gymnasium.create(Dial, **arguments)
    task = jaxcur.Task("dial", domain, steps=steps, max_steps=1, **keys)
    return jaxcur.Experiment([task], "dial", agent=agent)


def trained(experiment, **options):
    return jaxcur.train(experiment, "none", workers=1, **options)


def shares(training, low, high):
    actions = training.policy(deterministic=True)(np.float32([[0], [0.5], [1]]))
    return (actions.ravel().astype(float) - low) / (high - low)


@pytest.fixture(scope="module")
def shares_in_the_unit_box():
    return shares(trained(dial()), -1, 1)


@pytest.mark.parametrize(
    "box", [(15.0, 30.0), (-4000.0, 4000.0), (0.0, 1e-5), (1e9, 1e9 + 1, "float64")], ids=str
)
def test_any_box_is_learned_as_the_unit_box_is(box, shares_in_the_unit_box):
    assert shares_in_the_unit_box == pytest.approx([0.75] * 3, abs=0.1)
    assert shares(trained(dial(*box)), *box[:2]) == pytest.approx(shares_in_the_unit_box, abs=1e-3)


@pytest.mark.parametrize(
    "box",
    [
        (-0.1, 0.1, "float64"),
        (1e9, 1e9 + 0.1, "float64"),
        (0.25, 0.5, "float16"),
        (0, 3, "uint8"),
        (10**10, 10**10 + 3, "int64"),
        (0, 1, "binary"),
    ],
    ids=str,
)
def test_training_a_policy_and_onnx_give_actions_of_the_space(box, tmp_path):
    experiment, space = dial(*box, steps=128), Dial(*box).action_space
    trained(experiment).save_policy(file := tmp_path / "policy.npz")
    jaxcur.play(file, experiment)
    seen = np.linspace(0, 1, 200, dtype=np.float32)[:, None]
    drawn = jaxcur.load_policy(file)(seen)
    assert drawn.dtype == space.dtype and all(action in space for action in drawn)
    assert [drawn.min(), drawn.max()] == pytest.approx(box[:2], rel=0, abs=1e-6)

    export_onnx(file, model := tmp_path / "policy.onnx")
    (exported,) = onnxruntime.InferenceSession(model).run(["action"], {"observation": seen})
    assert exported.dtype == space.dtype and all(action in space for action in exported)
    likeliest = jaxcur.load_policy(file, deterministic=True)(seen)
    np.testing.assert_allclose(exported, likeliest, rtol=0, atol=max(1e-6, np.spacing(drawn).max()))


@pytest.mark.parametrize(
    ("bounds", "expected"),
    [
        ((15, 30), (15, 30)),
        ((15, np.inf), (15, 17)),
        ((-np.inf, -5), (-7, -5)),
        ((-100, np.inf), (-1, 1)),
        ((-3e38, 3e38), (-1, 1)),
    ],
)
def test_an_open_side_gets_a_range_near_zero(bounds, expected):
    assert typical_range(np.float32(bounds)) == expected


def test_the_scale_is_the_final_tasks_and_is_seen_through_clip_action():
    family = dial(15.0, 30.0, easier={"high": [90.0]}).tasks
    assert np.ravel(fitted_scale(family)).tolist() == [22.5, 7.5]
    wrapped = jaxcur.Gymnasium.create(Dial, low=15.0, high=30.0, wrappers=["ClipAction"])
    assert np.ravel(fitted_scale([jaxcur.Task("t", wrapped, steps=1)])).tolist() == [22.5, 7.5]
    assert fitted_scale(dial().tasks) is None


def test_the_scale_survives_a_checkpoint_and_a_warm_start(tmp_path, no_report):
    trained(dial(15.0, 30.0), total_steps=512, out=tmp_path / "parts")
    for name in ("parts", "whole"):
        trained(dial(15.0, 30.0), total_steps=1024, out=tmp_path / name)
    seen = np.float32([[0.5]])
    parts, whole = (
        jaxcur.load_policy(tmp_path / name / "last-policy.npz", deterministic=True)(seen)
        for name in ("parts", "whole")
    )
    assert parts == whole
    idle = dial(0.0, 100.0, steps=64, agent=SMALL_PPO | {"learning_rate": 1e-9})
    started = trained(idle, init=tmp_path / "whole" / "last-policy.npz")
    assert started.policy(deterministic=True)(seen) == pytest.approx(whole, abs=0.2)


def test_stable_baselines_starts_within_the_box_and_saves_the_final_tasks_bounds():
    agent = {"kind": "sb3", "n_steps": 32, "batch_size": 32, "learning_rate": 1e-9}
    experiment = dial(15.0, 30.0, steps=32, agent=agent, easier={"high": [45.0]})
    assert TaskEnv(experiment.tasks, None).action_space.high == 45
    policy = jaxcur.train(experiment, "uniform", workers=1).policy()
    drawn = policy(np.zeros((1000, 1), np.float32))
    # It is centred on 30 with a spread of 15.
    assert (drawn.min(), drawn.max()) == (15, 30)
    assert [np.mean(drawn == 15), np.mean(drawn == 30)] == pytest.approx([0.16, 0.5], abs=0.05)


def test_a_draw_among_many_actions_inverts_their_distribution_in_linear_memory():
    logits = np.full((5, 8100), RULED_OUT, np.float32)
    logits[:, [7, 4000, 8000]] = np.log([0.2, 0.5, 0.3])
    noise = np.float32([0, 0.19, 0.21, 0.71, 1 - 2**-24])
    draw = jax.jit(lambda logits, noise: Distribution(logits, None).act(noise))
    compiled = draw.lower(logits, noise).compile()
    assert compiled(logits, noise).tolist() == [7, 7, 4000, 8000, 8000]
    assert compiled.memory_analysis().temp_size_in_bytes < 10 * logits.nbytes
