"""A saved network in batches, with NumPy alone, as ONNX, and as a run's start."""

import sys

import jax
import numpy as np
import onnxruntime
import pytest

import jaxcur
from jaxcur.learners.ppo.policy_file import policy_of, weights_from
from jaxcur.storage.policy import read_policy, write_policy
from tests.helpers import ROOT, python
from tests.learners.ppo.test_actions import Doors, PythonDials
from tests.learners.ppo.test_normalization import faint

gym = jaxcur.Gymnasium.create
CASES = {
    "box": (lambda: gym("Pendulum-v1"), {}),
    "memory": (lambda: gym("Pendulum-v1"), {"memory": 4, "activation": "relu"}),
    "categories": (lambda: gym("Blackjack-v1"), {}),
    "grid": (lambda: gym("FrozenLake-v1"), {}),
    "minigrid": (lambda: jaxcur.MiniGrid.create("DoorKey-5x5", levels=1), {"colours": True}),
    "choices": (lambda: gym(PythonDials), {}),
    "mask": (lambda: gym(Doors), {}),
}


def random_policy(name, path):
    """Returns a task, its learner, and weights with no zeros among them, which are saved."""
    make, agent = CASES[name]
    task, rng = jaxcur.Task("t", make(), steps=1), np.random.default_rng(0)
    learner = jaxcur.PPO([task], {"hidden": [16]} | agent)
    weights = learner.algorithm.new_weights(np.zeros(2, np.uint32))
    network = jax.tree.map(lambda x: np.float32(rng.normal(size=x.shape) / 2), weights.network)
    inputs = jax.tree.map(lambda x: np.float32(x + 0.3), weights.input_moments)
    weights = weights._replace(network=network, input_moments=inputs)
    write_policy(path, policy_of(weights, learner.algorithm, task, learner._features(task)))
    return task, learner, weights


@pytest.mark.parametrize("name", CASES)
def test_a_batch_and_onnx_act_as_single_calls_do(name, tmp_path, command):
    task, *_ = random_policy(name, file := tmp_path / "policy.npz")
    assert command("export", file, f"--out={tmp_path / 'p.onnx'}")[0] == 0
    model, env = onnxruntime.InferenceSession(tmp_path / "p.onnx"), task.domain.make_env()
    batched, *singles = (jaxcur.load_policy(file, deterministic=True) for _ in range(13))
    given, taken = {"memory": np.zeros((12, 4), np.float32)} if name == "memory" else {}, set()
    for turn in range(3):
        rows, masks = [], []
        for seed in range(12):
            seen = env.reset(seed=12 * turn + seed)[0]
            rows.append(seed if name == "grid" else seen)
            masks.append(env.action_masks() if name == "choices" else None)
        expected = np.array([each(*row) for each, *row in zip(singles, rows, masks, strict=True)])
        batch = jax.tree.map(lambda *parts: np.array(parts), *rows)
        mask = np.array(masks) if name == "choices" else None
        np.testing.assert_allclose(batched(batch, mask), expected, atol=1e-5)
        flat = batch["image"] if name == "minigrid" else batch
        if name not in ("grid", "minigrid"):
            flat = np.column_stack(jax.tree.leaves(batch)).astype(np.float32)
        given |= {"observation": flat} | ({"action_masks": mask} if name == "choices" else {})
        action, *others = model.run(None, given)
        np.testing.assert_allclose(action, expected, atol=1e-4)
        given |= {"memory": others[0]} if name == "memory" else {}
        taken |= set(expected.ravel().tolist())
    assert len(taken) > 1


def test_memory_is_reset_row_by_row(tmp_path):
    random_policy("memory", tmp_path / "p")
    policy = jaxcur.load_policy(tmp_path / "p")
    policy(np.ones((2, 3)))
    policy.reset([True, False])
    assert policy._memory.any(axis=1).tolist() == [False, True]
    with pytest.raises(jaxcur.InputError, match="reset"):
        policy(np.ones(3))


def test_the_built_in_network_needs_only_numpy(tmp_path):
    random_policy("minigrid", tmp_path / "p")
    code = (
        "import sys, numpy; before = set(sys.modules); import jaxcur\n"
        f"jaxcur.load_policy({str(tmp_path / 'p')!r})(numpy.ones((2, 7, 7, 3)))\n"
        "print(*{name.partition('.')[0] for name in set(sys.modules) - before})"
    )
    loaded = set(python("-c", code).stdout.split()) - sys.stdlib_module_names
    assert {name for name in loaded if "cython" not in name} - {"numpy"} == {
        "jaxcur",
        "lazy_loader",
    }


def test_each_format_opens():
    for number in (2, 3):
        policy = read_policy(ROOT / f"tests/learners/policy-format-{number}.npz")
        assert policy.header["format"] == number
    policy = jaxcur.load_policy(ROOT / "tests/learners/policy-format-3.npz", deterministic=True)
    assert policy(np.float32([[0], [1]]), np.ones((2, 5))).tolist() == [[5, 1], [5, 2]]


@pytest.mark.parametrize("name", CASES)
def test_a_policy_gives_back_its_weights(name, tmp_path):
    task, learner, weights = random_policy(name, tmp_path / "p")
    new = learner.algorithm.new_weights(np.ones(2, np.uint32))
    back = weights_from(
        read_policy(tmp_path / "p"), new, learner.algorithm, task, learner._features(task)
    )
    seen = np.random.default_rng(0).random(
        (3, learner.algorithm.inputs + learner.algorithm.masked * learner.algorithm.actions),
        np.float32,
    )
    memory, firsts = learner.algorithm.no_memory(3), np.ones(3, bool)
    outputs = [learner.algorithm.forward(each, seen, memory, firsts) for each in (weights, back)]
    jax.tree.map(lambda *pair: np.testing.assert_allclose(*pair, atol=1e-5), *outputs)


@pytest.mark.parametrize("running", [False, True])
def test_a_start_acts_as_it_did_where_the_bounds_are_others(running, tmp_path):
    def made(bounds):
        variables = {f"obs{i}": {"range": bounds} for i in range(3)}
        task = jaxcur.Task("t", gym("Pendulum-v1"), steps=1, variables=variables)
        learner = jaxcur.PPO([task], {"normalize_observations": running})
        return (
            learner.algorithm.new_weights(np.zeros(2, np.uint32)),
            learner.algorithm,
            task,
            learner._features(task),
        )

    old, (new, algorithm, task, features) = made([-2, 2]), made([-1, 7])
    back = weights_from(policy := policy_of(*old), new, algorithm, task, features)
    files = {"old": policy, "new": policy_of(back, algorithm, task, features)}
    for name, each in files.items():
        write_policy(tmp_path / name, each)
    actions = (jaxcur.load_policy(tmp_path / n, deterministic=True)(np.eye(3)) for n in files)
    np.testing.assert_allclose(*actions, atol=1e-6)


def test_a_run_starts_from_a_policy(tmp_path, no_report):
    jaxcur.train(faint(), out=tmp_path / "first")
    setup = faint().replace(agent=jaxcur.PPO(faint().tasks, {"deterministic": True}).settings)
    options = {"out": tmp_path / "second", "total_steps": 1024}
    for _ in range(2):
        record = jaxcur.train(setup, init=tmp_path / "first", **options).first
        assert record.evaluations[0].mean_return == 1e4
    for given, init, message in [
        (setup, None, "another experiment"),
        (faint(hidden=[4]), tmp_path / "first", r"has agent.hidden = \[8\]"),
        (
            setup.updated(agent={"kind": "sarsa"}).replace(
                tasks=[jaxcur.Task("t", gym("FrozenLake-v1"), steps=9)]
            ),
            tmp_path / "first",
            "only the built-in PPO",
        ),
        (setup, tmp_path / "none", "init: .*none"),
    ]:
        with pytest.raises(jaxcur.InputError, match=message):
            jaxcur.train(given, init=init, **options)
    other = jaxcur.Experiment(
        [jaxcur.Task("t", gym("CartPole-v1"), steps=1024)], "t", agent={"kind": "ppo"}
    )
    with pytest.raises(jaxcur.InputError, match="for other observations or actions"):
        jaxcur.train(other, init=tmp_path / "first")
