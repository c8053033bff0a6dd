import chex
import flax.linen as nn
import gymnasium
import jax
import jax.numpy as jnp
import numpy as np
import pytest

import jaxcur
from jaxcur.learners.ppo.learner import PPO
from jaxcur.learners.ppo.session import compiled_loop
from jaxcur.learners.session import NEVER, SessionStart, trial_seeds
from jaxcur.search.planning import Planner
from jaxcur.tasks.buffer import TaskBuffer
from jaxcur.xla import kernel
from jaxcur.xla.dynamic_batching import Batched
from tests.helpers import agents_after, assert_identical, grid

TINY = {"kind": "ppo", "envs": 4, "horizon": 16, "hidden": [8], "learning_rate": 0.01}


@chex.dataclass(frozen=True, mappable_dataclass=False)
class Aim:
    """The reward is for the action that is nearest a target. It never ends by itself."""

    target: np.float32

    actions, action_bounds = ("push",), (-2, 2)
    variables = (jaxcur.Variable("nothing", -1, 1),)

    def reset(self, key):
        return jnp.float32(0)

    def step(self, key, state, action):
        return state, 1 - (action[0] - self.target) ** 2, False

    def observe(self, state):
        return state[None]


def aims(agent=(), **settings):
    targets = {"left": -1, "near": 0.8, "right": 1}
    tasks = [
        jaxcur.Task(n, Aim(np.float32(x)), max_steps=4, steps=2560) for n, x in targets.items()
    ]
    settings = {"trials": 2, "metrics": {"evaluate_steps": 640}} | settings
    return jaxcur.Experiment(tasks, "right", agent=TINY | dict(agent), **settings)


def agent_after(experiment, *names):
    return agents_after(experiment, *names)[0].training


BATCH = [(), ("left",), ("near",), ("left", "near")]


@pytest.mark.slow
def test_continuous_actions_are_learned_carried_and_saved(tmp_path):
    evaluator = jaxcur.Evaluator(aims())
    alone, misled, helped, _ = results = evaluator.evaluate(BATCH)
    assert (
        misled.metrics["jumpstart"] < alone.metrics["jumpstart"] < 0 < helped.metrics["jumpstart"]
    )
    assert (
        alone.actions.tolist() == [[0, 640, 640, 640, 640]] * 2 and alone.returns[:, -1].min() > 2
    )
    assert_identical(results, [jaxcur.Evaluator(aims(), workers=1).evaluate([c])[0] for c in BATCH])
    evaluator.save_policy(["near"], tmp_path / "agent.npz", trial=1)
    policy = jaxcur.load_policy(tmp_path / "agent.npz")
    rewards = [1 - (policy([0])[0] - 1) ** 2 for _ in range(400)]
    assert 4 * np.mean(rewards) == pytest.approx(helped.returns[1, -1], abs=0.4)


@pytest.mark.slow
def test_a_time_limit_is_bootstrapped():
    """With a reward near 1 and γ = 0.9, the value nears 10. Four steps are worth under 3.5."""
    experiment = aims({"gamma": 0.9, "learning_rate": 0.03})
    weights = agent_after(experiment, "near", "right").weights.network
    assert (
        7
        < experiment.active_learner.algorithm.network.apply(weights, jnp.zeros((1, 1)))[1][0]
        < 10.5
    )


@pytest.mark.slow
def test_under_vmap_a_result_does_not_depend_on_its_batch():
    experiment = aims()
    experiment = experiment.replace(learner=PPO(experiment.tasks, TINY, batch_size=3))
    together = jaxcur.Evaluator(experiment, workers=1).evaluate(BATCH)
    assert_identical(together, [jaxcur.Evaluator(experiment).evaluate([c])[0] for c in BATCH])
    assert together[0].returns[:, -1].min() > 2


@pytest.mark.slow
def test_under_vmap_tasks_of_one_shape_share_each_call(monkeypatch):
    experiment, real, calls = aims(), Batched._in_chunks, []
    experiment = experiment.replace(learner=PPO(experiment.tasks, TINY, batch_size=3))

    def spy(batched, common, rows):
        targets = {float(env.groups[0].domains.arrays.domain.target) for env, *_ in rows}
        calls.append((len(rows), len(targets)))
        return real(batched, common, rows)

    monkeypatch.setattr(Batched, "_in_chunks", spy)
    jaxcur.Evaluator(experiment, workers=1).evaluate([(name,) for name in experiment.sources])
    agents = len(experiment.sources) * experiment.trials
    assert set(calls) == {(agents, len(experiment.sources)), (agents, 1)}


def test_tasks_of_one_shape_share_a_compilation_and_agents_stay_on_the_device():
    experiment = aims()
    trained = agent_after(experiment, "left", "near", "right")
    assert all(isinstance(leaf, jax.Array) for leaf in jax.tree.leaves(trained))
    loop = compiled_loop(experiment.active_learner.algorithm, None, True)
    assert 1 <= loop.batched(loop.algorithm.train, False).compiled._cache_size() <= 2
    with jax.no_tracing():
        agent_after(aims(seed=1), "near", "left", "right")


@pytest.mark.parametrize(
    ("carry", "updates", "keeps_heads"),
    [("weights", 1, True), ("optimizer", 2, True), ("body", 1, False)],
)
def test_what_carries_over(carry, updates, keeps_heads):
    experiment = aims({"carry": carry})
    assert agent_after(experiment, "near", "right").opt_state[1].count == updates * 40 * 16
    alone, helped = jaxcur.Evaluator(experiment).values([(), ("near",)], "jumpstart")
    assert (helped > alone + 2) == keeps_heads


def test_each_duration_of_a_stage_is_trained_from_its_start():
    whole = jaxcur.Evaluator(aims()).evaluate([["near"]])
    evaluator = jaxcur.Evaluator(aims(space={"durations": [0.3, 1]}))
    short, long = evaluator.evaluate([["near@0.3"], ["near"]])
    assert_identical([long], whole)
    costs = evaluator.costs(("near",)) | evaluator.costs(("near@0.3",))
    assert evaluator.steps == sum(costs.values()) == 2 * (3 * 2560 + 768)
    assert short.stages[0].actions.tolist() == [[0, 640, 128]] * 2


@pytest.mark.parametrize(("mixture", "middle"), [("left+far", 0.3), ("near+far", 1.2)])
@pytest.mark.slow
def test_a_mixture_learns_what_suits_both_tasks(mixture, middle):
    """An untrained policy pushes by 0, and one task's best push is 0.4 or more from the middle."""
    base = aims({"learning_rate": 0.003})
    far = jaxcur.Task("far", Aim(np.float32(1.6)), max_steps=4, steps=2560)
    experiment = base.replace(tasks=[task.lasting(10_240) for task in (*base.tasks, far)])
    weights = agent_after(experiment, mixture).weights
    mean = experiment.active_learner.algorithm.forward(weights, jnp.zeros((1, 1)))[0].outputs
    assert mean[0, 0] == pytest.approx(middle, abs=0.2)


def test_actions_are_clipped_to_their_bounds():
    """Only a push of 2 or less is taken, so the target of 3 is worth no more than 0."""
    task = jaxcur.Task("beyond", Aim(np.float32(3)), max_steps=4, steps=2560)
    (result,) = jaxcur.Evaluator(aims().replace(tasks=[task], final="beyond")).evaluate([[]])
    assert -1 < result.evaluations.max() <= 0


def test_the_most_likely_action_in_evaluation_and_in_a_saved_policy(tmp_path):
    evaluator = jaxcur.Evaluator(aims({"deterministic": True}))
    (result,) = evaluator.evaluate([[]])
    assert result.evaluations[:, 0].tolist() == [0, 0]  # An untrained mean is 0.
    evaluator.save_policy([], tmp_path / "agent.npz")
    best, drawn = (
        jaxcur.load_policy(tmp_path / "agent.npz", deterministic=d) for d in (None, False)
    )
    assert 4 * (1 - (best([0])[0] - 1) ** 2) == pytest.approx(result.evaluations[0, -1], abs=1e-4)
    assert drawn([0]) != drawn([0])


@pytest.mark.slow
def test_rewards_are_scaled_for_learning_alone():
    experiment = aims({"gamma": 0, "reward_scale": 3})
    weights = agent_after(experiment, "near", "right").weights.network
    value = experiment.active_learner.algorithm.network.apply(weights, jnp.zeros((1, 1)))[1][0]
    assert 2 < value < 3.2 and jaxcur.Evaluator(experiment).values([["near"]], "max_return")[0] < 4


def test_annealing_shrinks_the_last_update():
    experiment, steps = aims({"anneal": True}), 2560
    plan, seeds, biases = Planner(experiment).plan("right"), trial_seeds(0, "", [0]), []
    start = SessionStart(plan, [None], seeds, np.array([steps]))
    session = experiment.active_learner.session(start)
    for stop in (0, 64, steps - 64, steps):
        session.advance(np.array([stop]), np.array([NEVER]), start.all_tasks_alike())
        biases.append(session.to_arrays()["weights.network.heads.0.1"][0])
    first, _, last = abs(np.diff(biases))
    assert last < 16 * 0.01 / 40 < first / 10


def equations(experiment, stage):
    """Counts those in the traced training program."""
    learner, tasks = experiment.active_learner, Planner(experiment).plan(stage).tasks
    env, algorithm, seed = learner.env(tasks, False), learner.algorithm, np.zeros(2, np.uint32)
    state = jax.eval_shape(algorithm.begin, env, algorithm.new_weights(seed), seed)
    arguments = (
        env,
        state,
        seed,
        np.zeros(3, np.int32),
        TaskBuffer.listing(np.ones(len(tasks), np.float32)),
    )
    return sum(1 for _ in kernel._all(jax.make_jaxpr(algorithm.train, 0)(False, *arguments).jaxpr))


@pytest.mark.parametrize(
    "domain",
    [
        lambda n: jaxcur.Gymnax.create("CartPole-v1", length=0.3 + n / 20),
        lambda n: jaxcur.Gymnasium.create("Pendulum-v1", g=1 + n, max_episode_steps=10 + n),
        lambda n: jaxcur.MiniGrid.create("Empty-5x5", size=5 + n // 2, levels=1 + n),
    ],
    ids=["gymnax", "gymnasium", "minigrid"],
)
@pytest.mark.slow
def test_the_program_does_not_grow_with_the_tasks_in_a_mixture(domain):
    tasks = [jaxcur.Task(str(n), domain(n), steps=1024) for n in range(17)]
    experiment = jaxcur.Experiment(tasks, "16", agent={"kind": "ppo"})
    one, two, many = (equations(experiment, "+".join(map(str, range(n)))) for n in (1, 2, 16))
    assert many == two < 1.5 * one


class Own(nn.Module):
    actions: int

    @nn.compact
    def __call__(self, x):
        return nn.Dense(self.actions)(x), nn.Dense(1)(x)[:, 0]


@pytest.mark.slow
def test_a_network_of_ones_own_on_maps_with_different_variables(tmp_path):
    maps = {"plain": "A.T", "pit": "PA.T"}
    tasks = [jaxcur.Task(name, grid(rows), steps=1280) for name, rows in maps.items()]
    with pytest.raises(jaxcur.InputError, match=r"\[batch, 4\] outputs"):
        PPO(tasks, network=Own(3))
    learner = PPO(tasks, TINY | {"learning_rate": 0.03}, network=Own(4))
    evaluator = jaxcur.Evaluator(jaxcur.Experiment(tasks, "pit", trials=1, learner=learner))
    assert evaluator.values([["plain"]], "max_return")[0] > 195
    evaluator.save_policy(["plain"], tmp_path / "agent.npz")
    with pytest.raises(jaxcur.InputError, match="pass it as network="):
        jaxcur.load_policy(tmp_path / "agent.npz")
    policy, domain = jaxcur.load_policy(tmp_path / "agent.npz", network=Own(4)), tasks[1].domain
    assert domain.actions[policy(domain.observe(domain.reset(None)))] == "east"


@pytest.mark.slow
def test_a_minigrid_curriculum_gives_a_policy_for_the_original(tmp_path, command):
    flags = "--curriculum=small,medium", "--trials=1", "--save", tmp_path / "agent.npz"
    status, output, errors = command("evaluate", "minigrid-doorkey", *flags)
    assert status == 0 and "Estimated time" in errors
    assert [line.split()[0] for line in output.splitlines() if "1 of 1" in line] == [
        "small",
        "medium",
        "1",
    ]
    policy = jaxcur.load_policy(tmp_path / "agent.npz")
    env = gymnasium.make("MiniGrid-DoorKey-8x8-v0")
    returns = []
    for seed in range(5000, 5020):
        seen, over = env.reset(seed=seed)[0], []
        while not any(over):
            seen, reward, *over, _ = env.step(policy(seen))
        returns.append(reward)
    assert np.mean(returns) > 0.85


@pytest.mark.parametrize(
    ("tasks", "agent", "message"),
    [
        ([("A.T", {"episodes": 5})], {}, "task '0': PPO trains for a number of steps"),
        ([("A.T", {"steps": 100})], {}, "fewer than one rollout of 1,024"),
        ([("A.T", {"steps": 2000})], {"minibatches": 5}, "minibatches should divide"),
        (
            [("A.T", {"steps": 2000}), (Aim(0), {"steps": 2000})],
            {},
            "1 continuous actions, and '0' has 4",
        ),
        ([(7, {"steps": 2000}), (5, {"steps": 2000})], {}, r"observations \(25 variables\) differ"),
    ],
)
def test_what_is_refused(tasks, agent, message):
    def domain(given):
        if isinstance(given, int):
            return jaxcur.MiniGrid.create("Empty-5x5", levels=1, agent_view_size=given)
        return grid(given) if isinstance(given, str) else given

    made = [jaxcur.Task(str(n), domain(given), **length) for n, (given, length) in enumerate(tasks)]
    with pytest.raises(jaxcur.InputError, match=message):
        jaxcur.Evaluator(jaxcur.Experiment(made, "0", agent={"kind": "ppo"} | agent))
