"""Each suite's adapter beside the original, over time limits and resets. They need their extras."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import jaxcur
from jaxcur.envs.built_in import random_action
from jaxcur.envs.observations import flat_observation, interface_of, original_action
from jaxcur.tasks.buffer import TaskValue

pytestmark = pytest.mark.slow
RAW = {"normalize": False}


def assert_lockstep(domain, reset, step, steps, max_steps=None):
    """Plays PPO's own vector environment, and returns how each episode ended.

    `reset` gives the original's state and observation. `step` also gives the reward, and whether
    the episode is terminated and truncated.
    """
    task = jaxcur.Task("t", domain, steps=1024, max_steps=max_steps)
    learner, interface = jaxcur.PPO([task], RAW), interface_of(task)
    env, features = learner.env((task,), False), learner._features(task)
    first, rng = TaskValue(jnp.zeros(1, jnp.int32)), np.random.default_rng(0)

    @jax.jit
    def ours(envs, key, action):
        after, outcome = env.step(envs, key[None], action[None])
        ended = outcome.terminal | outcome.truncated
        return env.auto_reset(after, ended, key[None], first), env.observe(after), outcome

    reset, step, observe = map(jax.jit, (reset, step, lambda envs: env.observe(envs)))
    key, *keys = jax.random.split(jax.random.key(0), steps + 1)
    envs, (state, seen), endings = (
        jax.jit(lambda key: env.start(key[None], first))(key),
        reset(key),
        [],
    )
    for key in keys:
        inputs = features.dense(flat_observation(seen, interface), np)
        shown = np.asarray(observe(envs)[0])
        np.testing.assert_allclose(shown[: len(inputs)], inputs, atol=1e-3)
        action, allowed = random_action(task.domain, rng), np.flatnonzero(shown[len(inputs) :])
        if allowed.size and not task.spec.action_choices:
            action = jnp.int32(rng.choice(allowed))
        envs, last, outcome = ours(envs, key, action)
        state, seen, *theirs = step(key, state, original_action(np.asarray(action), interface))
        np.testing.assert_allclose(np.ravel(outcome), np.float32(theirs), atol=1e-3)
        inputs = features.dense(flat_observation(seen, interface), np)
        np.testing.assert_allclose(last[0, : len(inputs)], inputs, atol=1e-3)
        if any(theirs[1:]):
            endings.append("terminated" if theirs[1] else "truncated")
            state, seen = reset(key)
    return set(endings)


def in_episodes(env):
    """Takes an environment under Brax's `EpisodeWrapper`."""

    def reset(key):
        return (state := env.reset(jax.random.key_data(key))), state.obs

    def step(key, state, action):
        state = env.step(state, action)
        cut = state.info["truncation"] > 0
        return state, state.obs, state.reward, (state.done > 0) & ~cut, cut

    return reset, step


def test_brax():
    envs = pytest.importorskip("brax.envs")
    keys = {"episode_length": 14, "action_repeat": 2, "backend": "positional"}
    original = envs.create("inverted_pendulum", auto_reset=False, **keys)
    domain = jaxcur.Brax.create("inverted_pendulum", **keys)
    assert assert_lockstep(domain, *in_episodes(original), 150) == {"terminated", "truncated"}


def test_playground():
    registry = pytest.importorskip("mujoco_playground").registry
    from brax.envs.wrappers.training import EpisodeWrapper

    original = registry.load("CartpoleBalance", config_overrides={"impl": "jax", "ctrl_dt": 0.02})
    domain = jaxcur.Playground.create("CartpoleBalance", episode_length=6, ctrl_dt=0.02)
    assert assert_lockstep(domain, *in_episodes(EpisodeWrapper(original, 6, 1)), 15) == {
        "truncated"
    }


@pytest.mark.parametrize(
    ("name", "limit", "choices", "actions"),
    [
        ("Snake-v1", 9, (), 4),
        ("Minesweeper-v0", None, (), 100),
        ("Cleaner-v0", 9, (4, 4, 4), 3),
        ("MultiCVRP-v0", None, (21, 21), 2),
    ],
)
def test_jumanji(name, limit, choices, actions):
    original = pytest.importorskip("jumanji").make(name, **{"time_limit": limit} if limit else {})

    def reset(key):
        state, first = original.reset(jax.random.key_data(key))
        return state, first.observation

    def step(key, state, action):
        state, now = original.step(state, action)
        is_terminal = now.last() & jnp.all(now.discount == 0)
        return state, now.observation, now.reward.sum(), is_terminal, now.last() & ~is_terminal

    domain = jaxcur.Jumanji.create(name)
    spec = jaxcur.Task("t", domain, steps=1).spec
    assert (spec.has_masks, spec.action_choices, len(domain.actions)) == (
        True,
        choices,
        actions,
    )
    assert assert_lockstep(domain, reset, step, 40, limit)


@pytest.mark.parametrize("name", ["MiniGrid-EmptyRandom-5x5", "XLand-MiniGrid-R1-9x9"])
def test_xland(name, monkeypatch):
    xminigrid, keys, own = pytest.importorskip("xminigrid"), {}, {}
    if name.startswith("XLand"):  # The goal is to hold a red ball.
        tiles = jnp.uint8([[[3, 1]]] * 2)
        goals, rules = jnp.uint8([[1, 3, 1, 0, 0]] * 2), jnp.zeros((2, 1, 7), jnp.uint8)
        benchmark = xminigrid.benchmarks.Benchmark(goals, rules, tiles, jnp.zeros(2))
        monkeypatch.setattr(xminigrid, "load_benchmark", lambda name: benchmark)
        keys, own = {"benchmark": "ball", "ruleset": 1}, {"ruleset": benchmark.get_ruleset(1)}
        with pytest.raises(jaxcur.InputError, match="no goal of its own"):
            jaxcur.XLand.create(name)
    original, params = xminigrid.make(name, max_steps=40, **own)

    def reset(key):
        return (first := original.reset(params, key)), first.observation

    def step(key, state, action):
        now = original.step(params, state, action)
        return now, now.observation, now.reward, now.discount == 0, now.last() & (now.discount > 0)

    endings = assert_lockstep(jaxcur.XLand.create(name, **keys), reset, step, 1500, 40)
    assert endings == {"terminated", "truncated"}


def test_only_the_right_object_of_a_memory_level_is_a_success():
    pytest.importorskip("xminigrid")
    domain, key = jaxcur.XLand.create("MiniGrid-MemoryS8"), jax.random.key(0)
    first, step, forward = domain.reset(key), jax.jit(domain.transition), jnp.int32(0)
    carry = first.state.carry
    for end, is_right in [(carry.success_pos, True), (carry.failure_pos, False)]:
        # It stands at the end of the corridor, and faces up or down.
        direction = jnp.where(end[0] < 3, 0, 2)
        agent = first.state.agent.replace(position=end.at[0].set(3), direction=direction)
        before = first.replace(state=first.state.replace(agent=agent))
        _, reward, terminal, success = step(key, before, forward)
        assert (terminal, reward > 0, success) == (True, is_right, is_right)


def test_sokoban_succeeds_when_it_is_solved():
    generators = pytest.importorskip("jumanji.environments.routing.sokoban.generator")
    # Its default generator downloads levels. This one has each box just below its target.
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(
            "jumanji.environments.routing.sokoban.env.HuggingFaceDeepMindGenerator",
            lambda *_, **__: generators.SimpleSolveGenerator(),
        )
        domain, key = jaxcur.Jumanji.create("Sokoban-v0"), jax.random.key(0)
    state, step, outcomes = domain.reset(key), jax.jit(domain.transition), []
    up, right, down = 0, 1, 2
    for action in [up, down, right] * 3 + [up]:
        state, _, terminal, success = step(key, state, jnp.int32(action))
        outcomes.append((bool(terminal), bool(success)))
    assert outcomes == [(False, False)] * 9 + [(True, True)]


def test_craftax():
    name = "Craftax-Classic-Symbolic-v1"
    original = pytest.importorskip("craftax.craftax_env").make_craftax_env_from_name(name, False)
    params = original.default_params.replace(max_timesteps=12, day_length=20)

    def step(key, state, action):
        seen, state, reward, done, _ = original.step(key, state, action, params)
        is_late = state.timestep >= params.max_timesteps
        return state, seen, reward, done & ~is_late, is_late

    domain = jaxcur.Craftax.create(name, max_timesteps=12, day_length=20)
    endings = assert_lockstep(domain, lambda key: original.reset(key, params)[::-1], step, 30)
    assert endings == {"truncated"}


@pytest.mark.parametrize(
    ("module", "domain"),
    [
        ("brax", lambda: jaxcur.Brax.create("inverted_pendulum")),
        ("mujoco_playground", lambda: jaxcur.Playground.create("CartpoleBalance")),
    ],
    ids=["brax", "playground"],
)
def test_physical_axes_reach_the_simulation_and_share_one_program(module, domain):
    pytest.importorskip(module)
    easier = {"gravity": [0.0], "mass_scale": [4.0], "motor_scale": [0.25]}
    task = jaxcur.Task("t", domain(), steps=1024, easier=easier)
    experiment = jaxcur.Experiment([task], "t", agent={"kind": "ppo"} | RAW)
    env = experiment.base_learner.env(tasks := experiment.family.tasks, False)

    @jax.jit
    def pushed(keys):
        envs = env.start(keys, TaskValue(jnp.arange(8)))
        envs = jax.lax.fori_loop(
            0, 5, lambda _, e: env.step(e, keys, jnp.full((8, 1), 0.2))[0], envs
        )
        return env.observe(envs)

    seen = dict(
        zip(
            experiment.family.listing.places,
            pushed(jnp.stack([jax.random.key(0)] * 8)),
            strict=True,
        )
    )
    assert len(env.groups) == 1 and len(tasks) == 8
    for place in [(0, 1, 1), (1, 0, 1), (1, 1, 0)]:
        assert abs(seen[place] - seen[1, 1, 1]).max() > 1e-3
    # Without gravity, four times the mass is as a quarter of the force, but for the damping.
    change = abs(seen[0, 0, 1] - seen[0, 1, 1]).max()
    assert abs(seen[0, 0, 1] - seen[0, 1, 0]).max() < 0.3 * change
