import heapq
import itertools

import gymnasium
import jax
import numpy as np
import pytest

import jaxcur
from jaxcur.envs.dynamics import DomainArgument
from jaxcur.envs.minigrid import encoding, original, rules
from jaxcur.envs.minigrid.domain import UNSEEN_SEEDS
from jaxcur.envs.observations import flat_observation

KEY, SIDE = jax.random.key(0), 32
ENVIRONMENTS = [
    ("Empty-Random-6x6", {}),
    ("DoorKey-5x5", {"size": 7}),
    ("DoorKey-6x6", {"agent_view_size": 5, "max_steps": 60}),
    ("LavaGapS7", {}),
    ("LavaCrossingS9N2", {}),
    ("SimpleCrossingS11N5", {}),
    ("DistShift2", {}),
    ("FourRooms", {}),
    ("MultiRoom-N4-S5-v0", {}),
    ("Unlock", {}),
    ("Unlock", {"doors": "open"}),
    ("UnlockPickup", {}),
    ("UnlockPickup", {"key_in_hand": True, "room_size": 4}),
    ("BlockedUnlockPickup", {}),
    ("KeyCorridorS3R2", {}),
    ("ObstructedMaze-1Dlh", {}),
    ("ObstructedMaze-1Dlhb", {"room_size": 4}),
]


@jax.jit
def step_and_observe(domain, level, action):
    after, reward, terminal = domain.domain.step(KEY, level, action)
    return after, reward, terminal, domain.domain.observe(after)


every_action = jax.jit(jax.vmap(step_and_observe, (None, None, 0)))


def winning_actions(domain, level):
    """Searches under our rules, and tries first what has changed the most. The original judges."""
    tie, seen, start = itertools.count(), set(), level.cells
    frontier = [(0, 0, level, ())]
    while frontier and len(seen) < 30_000:
        *_, level, path = heapq.heappop(frontier)
        levels, rewards, ends, _ = jax.device_get(every_action(domain, level, np.arange(6)))
        for action in range(6):
            if rewards[action] > 0:
                return (*path, action)
            after = rules.Level(**{name: field[action] for name, field in vars(levels).items()})
            doors = encoding.unpack(after.cells)[0] == encoding.DOOR
            state = after.cells.tobytes(), after.x, after.y, after.direction, after.carried
            if not ends[action] and state not in seen:
                seen.add(state)
                opened = (after.cells != start)[doors].sum()
                heapq.heappush(frontier, (-opened, next(tie), after, (*path, action)))
    raise AssertionError("no way to win")


@pytest.mark.parametrize(("env", "arguments"), ENVIRONMENTS, ids=str)
@pytest.mark.slow
def test_lockstep_with_the_original_on_random_and_on_winning_episodes(env, arguments, monkeypatch):
    monkeypatch.setattr("jaxcur.envs.minigrid.domain.UNSEEN_SEEDS", range(1))
    task = jaxcur.MiniGrid.create(env, levels=3, **arguments)
    theirs, rng = task.original(), np.random.default_rng(0)
    domain = DomainArgument.of(rules.Levels(pool=None, view=task.training.view))
    for seed in range(3):
        level = jax.tree.map(lambda field, seed=seed: field[0, seed], task.training.pool)
        level = rules.widened(level, SIDE)  # One compilation for all.
        often = np.array([3, 3, 7, 3, 1, 3, 1]) / 21
        actions = rng.choice(7, 300, p=often) if seed else winning_actions(domain, level)
        theirs.reset(seed=seed)
        for action in actions:
            seen, reward, terminal, truncated, _ = theirs.step(action)
            level, *ours = step_and_observe(domain, level, np.int32(action))
            assert ours[:2] == [pytest.approx(reward, abs=1e-6), terminal]
            image = flat_observation(seen, {"image": True, "size": len(task.variables)})
            np.testing.assert_array_equal(ours[2], image)
            assert truncated == (level.time >= jaxcur.Task("t", task, steps=1).max_steps)
            if terminal or truncated:
                break
        assert seed or reward > 0


def test_evaluation_is_on_levels_of_other_seeds():
    domain = jaxcur.MiniGrid.create("DoorKey-8x8", levels=2)
    theirs = gymnasium.make("MiniGrid-DoorKey-8x8-v0").unwrapped
    for evaluation, seed in [(False, 1), (True, UNSEEN_SEEDS[1])]:
        theirs.reset(seed=seed)
        pool = domain.compiled_form(evaluation=evaluation, max_steps=1).pool
        np.testing.assert_array_equal(pool.cells[0, 1], original.level_of(theirs).cells)


@pytest.mark.parametrize(
    ("env", "arguments", "message"),
    [
        ("Dynamic-Obstacles-5x5", {}, r"rules of its own \(DynamicObstaclesEnv.step\)"),
        ("Fetch-5x5-N2", {}, "rules of its own"),
        ("BabyAI-GoToObj-v0", {}, "rules of its own"),
        ("MiniGrid-DoorKey-8-v0", {}, "did you mean 'MiniGrid-DoorKey-8x8-v0'"),
        ("DoorKey-5x5", {"sise": 6}, "unexpected keyword argument 'sise'"),
        ("DoorKey-5x5", {"size": 3}, "generator fails"),
        ("DoorKey-5x5", {"room_size": 4}, "no rooms"),
    ],
)
def test_what_is_refused(env, arguments, message):
    with pytest.raises(jaxcur.InputError, match=message):
        jaxcur.MiniGrid.create(env, levels=2, **arguments)
