"""PPO that is given its last few observations and actions."""

import dataclasses
import functools
import json

import gymnasium
import jax
import jax.numpy as jnp
import numpy as np
import onnxruntime
import pytest

import jaxcur
from jaxcur.exploration.python_simulator import PythonSimulator
from jaxcur.exploration.simulator import CompiledSimulator, Path, SeededTask, Start
from jaxcur.learners.inputs import PastSteps
from jaxcur.learners.onnx_export import export_onnx
from jaxcur.learners.ppo.network import fitted_scale
from jaxcur.learners.ppo.policy_file import policy_of, weights_from
from jaxcur.learners.ppo.rollout import collect
from jaxcur.storage.policy import write_policy
from jaxcur.tasks.buffer import TaskBuffer, TaskValue
from jaxcur.training.folder import read_checkpoint
from tests.exploration.tasks import LOCK_SOLUTION, Lock, experiment
from tests.learners.ppo.test_actions import Dials

pytestmark = pytest.mark.usefixtures("no_report")
SEED = np.uint32([1, 2])


@dataclasses.dataclass(frozen=True)
class Motor:
    """Each episode wires the motor one way or the other. A step forwards pays 1, and back -1.

    The observation is the direction of the last step. In 8 steps, a policy of that alone averages
    at most 4, and one that also knows its last action 7.
    """

    actions = ("voltage",)
    action_bounds = ((2.0,), (6.0,))
    variables = (jaxcur.Variable("direction", -1, 1),)

    def reset(self, key):
        return jax.random.rademacher(key, (), jnp.float32), jnp.float32(0)

    def step(self, key, state, action):
        direction = state[0] * jnp.sign(action[0] - 4)
        return (state[0], direction), direction, jnp.bool_(False)

    def observe(self, state):
        return state[1][None]


class MotorEnv(gymnasium.Env):
    observation_space = gymnasium.spaces.Box(-1, 1, (1,))
    action_space = gymnasium.spaces.Box(2, 6, (1,))

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.wiring = self.np_random.choice([-1, 1])
        return np.zeros(1, np.float32), {}

    def step(self, action):
        direction = float(self.wiring * np.sign(action[0] - 4))
        return np.float32([direction]), direction, False, False, {}


@dataclasses.dataclass(frozen=True)
class Cart:
    """Its episodes are all alike, and each action changes the return."""

    names: tuple[str, str] = ("place", "time")
    high: float = 9.0
    actions = ("push", "brake")
    action_bounds = ((2.0, -1.0), (6.0, 0.0))

    @property
    def variables(self):
        return [jaxcur.Variable(name, -3, self.high) for name in self.names]

    def reset(self, key):
        return jnp.float32([1, 0])

    def step(self, key, state, action):
        after = state + jnp.stack([action[0] - 4 + action[1], 1.0])
        return after, after[0], jnp.bool_(False)

    def observe(self, state):
        return state if self.names[0] == "place" else state[::-1]


class Gears(Dials):
    """Like `Cart`, with two choices an action and a mask."""

    variables = (jaxcur.Variable("gear", 0, 2),)

    def reset(self, key):
        return jnp.int32(0)

    def step(self, key, state, action):
        reward = jnp.float32(3 * action[0] + action[1]) * (1 + state)
        return (state + 1) % 3, reward, jnp.bool_(False)

    def action_mask(self, state):
        return jnp.arange(5) != 2 + state


class Gear(Gears):
    """It has one choice."""

    actions, action_choices = tuple("abcde"), ()

    def step(self, key, state, action):
        return super().step(key, state, jnp.stack([action // 3, action % 3]))


def random_agent(domain, **agent):
    """Returns a task, its learner, and weights in which every input matters."""
    task, rng = jaxcur.Task("t", domain, steps=64, max_steps=6), np.random.default_rng(0)
    learner = jaxcur.PPO([task], {"hidden": [16], "history": 2, "deterministic": True} | agent)
    weights = learner.algorithm.new_weights(SEED)
    network = jax.tree.map(lambda x: np.float32(rng.normal(size=x.shape) / 2), weights.network)
    moments = jax.tree.map(lambda x: np.float32(x + 0.3), weights.input_moments)
    scale = fitted_scale([task])
    return (
        task,
        learner,
        weights._replace(network=network, input_moments=moments, action_scale=scale),
    )


def saved(task, learner, weights):
    return policy_of(weights, learner.algorithm, task, learner._features(task))


def evaluated(task, learner, weights):
    evaluate = jax.jit(learner.algorithm.evaluate, static_argnums=0)
    return float(evaluate(1, learner.env((task,), True), weights, SEED)[0])


def motor(domain=None, **agent):
    # Each step pays at once, so later rewards would only add noise to its advantage.
    agent = {
        "kind": "ppo",
        "hidden": [32],
        "horizon": 20,
        "learning_rate": 0.01,
        "gamma": 0.5,
    } | agent
    task = jaxcur.Task("motor", domain or Motor(), steps=19_200, max_steps=8)
    metrics = {"evaluate_steps": 3200, "evaluation_episodes": 200, "threshold": 6}
    return jaxcur.Experiment([task], "motor", agent=agent, metrics=metrics, trials=1)


def test_the_latest_step_comes_first_and_the_oldest_is_dropped():
    history = PastSteps.of(2, features=1, outputs=5, choices=(2, 3), continuous=False)
    seen, actions = np.float32([[7], [8], [9], [6]]), np.array([[0, 2], [1, 0], [1, 1], [0, 0]])
    blank = [0] * 7
    steps = [[1, 0, 0, 0, 1, 7, 1], [0, 1, 1, 0, 0, 8, 1], [0, 1, 0, 1, 0, 9, 1]]
    assert history.along(seen, actions).tolist() == [
        [7, *blank, *blank],
        [8, *steps[0], *blank],
        [9, *steps[1], *steps[0]],
        [6, *steps[2], *steps[1]],
    ]
    assert history.along(seen[:1], actions[:1]).tolist() == [[7, *blank, *blank]]


def test_past_steps_are_scaled_as_the_present_is_and_a_blank_stays_zero():
    history = PastSteps.of(2, features=1, outputs=1, choices=(), continuous=True)
    past, scale = np.float32([[5, 3, 1, 0, 0, 0]]), (np.float32([4]), np.float32([2]))
    assert history.inputs(past, lambda x: x - 10, scale, np).tolist() == [[0.5, -7, 1, 0, 0, 0]]


def test_a_rollout_has_each_episodes_own_steps_with_clipped_actions():
    task, learner, weights = random_agent(Cart(), envs=2, horizon=12, initial_std=3.0)
    algorithm, env = learner.algorithm, learner.env((task,), False)

    @jax.jit
    def collected(weights):
        now = algorithm.begin(env, weights, SEED)
        draws = algorithm.draws(SEED, 0, TaskBuffer.listing(np.ones(1)))
        forward = functools.partial(algorithm.forward, weights)
        return collect(forward, algorithm.history, env, now.envs, now.memory, draws)[2]

    rollout = jax.device_get(collected(weights))
    clipped = np.clip(rollout.actions, *Cart.action_bounds)
    assert (clipped != rollout.actions).any()
    for episode in slice(0, 6), slice(6, 12):
        seen = rollout.observations[episode, 1]
        expected = algorithm.history.along(seen[:, :2], clipped[episode, 1])
        np.testing.assert_array_equal(seen, expected)


@pytest.mark.parametrize("domain", [Cart(), Gears(), Gear()], ids=["box", "choices", "discrete"])
def test_the_saved_policy_and_onnx_act_as_in_evaluation(domain, tmp_path):
    agent = random_agent(domain)
    write_policy(tmp_path / "policy", saved(*agent))
    export_onnx(tmp_path / "policy", tmp_path / "onnx")
    policy = jaxcur.load_policy(tmp_path / "policy")
    model = onnxruntime.InferenceSession(tmp_path / "onnx")
    assert [port.name for port in model.get_outputs()] == ["action", "next_memory", "outputs"]
    memory, state, total = np.zeros((1, agent[1].algorithm.history.size), "f4"), domain.reset(0), 0
    for _ in range(6):
        given = {"observation": np.array(domain.observe(state))[None], "memory": memory}
        if hasattr(domain, "action_mask"):
            given["action_masks"] = np.array(domain.action_mask(state))[None]
        action = policy(given["observation"][0], given.get("action_masks"))
        exported, memory, _ = model.run(None, given)
        np.testing.assert_allclose(exported[0], action, atol=1e-4)
        np.testing.assert_allclose(memory, policy._memory, atol=1e-4)
        state, reward, _ = domain.step(0, state, action)
        total += reward
    assert total == pytest.approx(evaluated(*agent), rel=1e-4)


def test_each_row_of_a_batch_has_its_own_history(tmp_path):
    write_policy(tmp_path / "policy", saved(*random_agent(Cart())))
    batched, going_on, anew = (jaxcur.load_policy(tmp_path / "policy") for _ in range(3))
    first, second = np.float32([1, 0]), np.float32([2, 1])
    batched([first, first])
    going_on(first)
    batched.reset([False, True])
    actions = batched([second, second])
    np.testing.assert_allclose(actions, [going_on(second), anew(second)], atol=1e-5)
    assert abs(actions[0] - actions[1]).max() > 0.01
    with pytest.raises(jaxcur.InputError, match="reset"):
        batched(first)


@pytest.mark.parametrize("running", [False, True])
def test_a_start_acts_as_it_did_where_the_variables_have_another_order_and_bounds(running):
    old = random_agent(Cart(), normalize_observations=running)
    task, learner, _ = random_agent(Cart(("time", "place"), 20.0), normalize_observations=running)
    new = learner.algorithm.new_weights(SEED)
    started = weights_from(saved(*old), new, learner.algorithm, task, learner._features(task))
    assert evaluated(task, learner, started) == pytest.approx(evaluated(*old), rel=1e-4)


@pytest.mark.parametrize(
    ("domain", "agent", "message"),
    [
        (Motor, {"memory": 4}, "history or memory, and not both"),
        (
            Motor,
            {"network": "tests.learners.ppo.test_networks:Convolution"},
            "history needs the built-in network",
        ),
        (lambda: jaxcur.MiniGrid.create("Empty-5x5", levels=1), {}, "MiniGrid.*use memory"),
    ],
    ids=["memory", "network", "minigrid"],
)
def test_what_it_cannot_be_combined_with_is_refused(domain, agent, message):
    with pytest.raises(jaxcur.InputError, match=message):
        random_agent(domain(), **agent)


@pytest.mark.slow
@pytest.mark.parametrize("in_python", [False, True])
def test_a_hidden_wiring_is_learned_resumed_played_and_started_from(in_python, tmp_path):
    domain = jaxcur.Gymnasium.create(MotorEnv) if in_python else None
    train = functools.partial(jaxcur.train, keep_going=True, workers=1)
    setup = motor(domain, history=2)
    assert train(setup, "none", out=tmp_path / "whole").first.final_return > 6.5
    assert jaxcur.play(tmp_path / "whole", setup, episodes=50).outcomes[0].mean_return > 6.5
    for steps in (3520, 19_200):  # Episodes are under way at the first one's end.
        train(setup, "none", out=tmp_path / "parts", total_steps=steps)
        assert steps == 19_200 or learner_arrays(tmp_path / "parts")["learner/envs.time"].all()
    np.testing.assert_equal(*(learner_arrays(tmp_path / name) for name in ("whole", "parts")))
    started = train(motor(domain), "none", init=tmp_path / "whole", total_steps=320)
    assert started.first.evaluations[0].mean_return > 6.5


def learner_arrays(folder):
    arrays = read_checkpoint(folder / "none-0").arrays
    return {name: array for name, array in arrays.items() if name.startswith("learner/")}


@pytest.mark.slow
def test_without_it_the_wiring_stays_hidden():
    assert jaxcur.train(motor(), "none", workers=1).first.final_return < 5


@pytest.mark.slow
@pytest.mark.parametrize(("carry", "batch_size"), [("optimizer", 2), ("body", None)])
def test_it_carries_between_stages_also_under_vmap(carry, batch_size):
    final = motor().tasks[0]
    tasks = [jaxcur.Task("short", Motor(), steps=3200, max_steps=4), final]
    settings = motor(history=2, carry=carry).agent
    learner = jaxcur.PPO(tasks, settings, batch_size=batch_size)
    metrics = {"evaluate_steps": 6400, "evaluation_episodes": 200}
    setup = jaxcur.Experiment(tasks, "motor", learner=learner, metrics=metrics, trials=2)
    assert jaxcur.Evaluator(setup, workers=1).values([["short"]], "max_return")[0] > 6.5


@pytest.mark.slow
def test_a_demonstration_is_imitated_with_its_history(tmp_path):
    (file := tmp_path / "demos.json").write_text(
        json.dumps([{"seed": 0, "actions": LOCK_SOLUTION}])
    )
    given = experiment(Lock(), 100_000, learning_rate=0.01, history=2)
    assert jaxcur.train(given, "explore", demos=file, workers=1).first.solved_at


def test_an_explorer_saves_the_history_with_each_state():
    task, learner, weights = random_agent(Cart(), initial_std=3.0)
    algorithm, env = learner.acting((task,))
    simulator = CompiledSimulator(algorithm, env, task.spec.action_bounds)
    level = SeededTask(TaskValue(np.int32(0)), 0)
    starts = [Start(level, simulator.first_state(level), 0, None)] * 64
    ((steps, save),) = simulator.explore(weights, starts, np.random.default_rng(0))
    _, memory = simulator._unpacked(save(np.array([2]), np.array([0])))
    inputs = learner.inputs(task, steps.variables[:4, 0], np.empty((4, 0)))
    taken = np.clip(steps.actions[:4, 0], *Cart.action_bounds)
    assert (taken != steps.actions[:4, 0])[1:3].any()
    np.testing.assert_allclose(memory[0], algorithm.history.along(inputs, taken)[3, 2:], atol=1e-6)


def test_a_replay_from_the_seed_restores_the_history():
    task, learner, weights = random_agent(jaxcur.Gymnasium.create(MotorEnv))
    algorithm, env = learner.acting((task,))
    simulator = PythonSimulator(algorithm, env, task.spec.action_bounds, None)
    level, wiring = SeededTask(TaskValue(np.int32(0)), 0), np.random.default_rng(0).choice([-1, 1])
    start = Start(level, None, 3, lambda: Path(level, np.float32([[5], [3], [9]]), None, None))
    assert simulator._go_back(0, start)[1].tolist() == [6, -wiring, 1, 3, wiring, 1]
    _, save = next(simulator.explore(weights, [start] * 16, np.random.default_rng(0)))
    _, memory = save.args
    assert memory[:, 1:].tolist() == [[wiring, 1, 6, -wiring, 1]] * 16
    assert ((memory[:, 0] >= 2) & (memory[:, 0] <= 6)).all()
