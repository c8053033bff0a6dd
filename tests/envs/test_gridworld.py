import chex
import jax
import numpy as np
import pytest

import jaxcur
from jaxcur.envs.return_bounds import steps_to_goal
from jaxcur.learners.features import inputs_of
from jaxcur.learners.sarsa.tiles import normalized_inputs
from tests.helpers import grid

KEY = jax.random.key(0)
NAN = np.nan


class MovesTest(chex.TestCase):
    def play(self, world, moves):
        step, state, log = self.variant(world.step), world.reset(KEY), []
        for move in moves.split():
            state, reward, terminal = step(KEY, state, world.actions.index(move))
            log.append((*state.position.tolist(), float(reward), bool(terminal)))
        return log

    @chex.variants(with_jit=True, without_jit=True)
    def test_walls_and_borders_hold_the_agent(self):
        world = grid("..T A#.")
        assert self.play(world, "east south west north") == [(0, 0, -1, False)] * 3 + [
            (0, 1, -1, False)
        ]

    @chex.variants(with_jit=True, without_jit=True)
    def test_fire_and_its_four_neighbours_burn(self):
        world = grid("...T .F.. A...")
        assert [step[2] for step in self.play(world, "east north north east")] == [
            -250,
            -500,
            -250,
            -1,
        ]

    @chex.variants(with_jit=True, without_jit=True)
    def test_treasure_and_pit_end_the_episode_and_outrank_a_fire_beside_them(self):
        world = grid("TF AP")
        assert self.play(world, "north") == [(0, 1, 200, True)]
        assert self.play(world, "east") == [(1, 0, -2500, True)]


class EpisodeTest(chex.TestCase):
    """An episode from (1, 0), with a fire at (0, 2), a pit at (3, 0) and the treasure at (3, 2)."""

    world = grid("F..T .... .A.P")

    @chex.variants(with_jit=True, without_jit=True)
    def test_reset(self):
        state = self.variant(self.world.reset)(KEY)
        assert state.position.tolist() == [1, 0]

    @chex.variants(with_jit=True, without_jit=True)
    def test_step_and_observe(self):
        step, observe = self.variant(self.world.step), self.variant(self.world.observe)
        state = self.world.reset(KEY)
        # The offsets of the treasure, the fire and the pit. A hazard is seen within two moves.
        np.testing.assert_array_equal(observe(state), [2, 2, NAN, NAN, 2, 0])
        for move, observation, reward, terminal in [
            ("north", [2, 1, -1, 1, NAN, NAN], -1, False),
            ("north", [2, 0, -1, 0, NAN, NAN], -250, False),
            ("east", [1, 0, -2, 0, NAN, NAN], -1, False),
            ("east", [0, 0, NAN, NAN, 0, -2], 200, True),
        ]:
            state, *outcome = step(KEY, state, self.world.actions.index(move))
            assert outcome == [reward, terminal]
            np.testing.assert_array_equal(observe(state), observation)


def test_hazards_in_sight_fill_slots_from_the_bottom_up():
    world = grid("F...T ..... FA.F. ....P")
    names = "treasure fire1 fire2 pit1"
    assert [v.name for v in world.variables] == [f"{n}.{a}" for n in names.split() for a in "xy"]
    np.testing.assert_equal(
        np.array(world.observe(world.reset(KEY))), [3, 2, -1, 0, 2, 0, NAN, NAN]
    )


def test_normalization():
    task = jaxcur.Task(
        "t", grid("F.T A.."), 1, variables={"treasure.x": {}, "fire1.x": {"range": [1, -1]}}
    )
    observations = np.array([[2, 0, 1, 0], [1, 0, -2, 0], [0, 0, NAN, 0]])
    np.testing.assert_allclose(
        normalized_inputs(task, observations), [[0.99, 0], [0.495, 1], [0, 1]]
    )


def test_a_variable_that_never_changes_gets_a_range_of_one():
    variable = inputs_of(jaxcur.Task("t", grid("A.T"), 1))[1]
    assert (variable.name, variable.low, variable.high) == ("treasure.y", 0, 1)


def test_optimal_and_worst_returns_respect_the_time_limit():
    world = grid("....T ..... AF...")
    task, short = jaxcur.Task("t", world, 1, 10), jaxcur.Task("t", world, 1, 3)
    assert (task.optimal_return, task.worst_return, steps_to_goal(task)) == (195, -5000, 6)
    assert (short.optimal_return, short.worst_return) == (-3, -1500)


def test_slip_replaces_the_action_with_a_uniform_one():
    world = grid("..T .A. ...", slip=0.4)
    keys = jax.random.split(KEY, 8000)
    states, _, _ = jax.vmap(world.step, (0, None, None))(keys, world.reset(KEY), 0)
    _, counts = np.unique(states.position, axis=0, return_counts=True)
    assert counts / 8000 == pytest.approx([0.1, 0.1, 0.7, 0.1], abs=0.02)
    assert jaxcur.Task("t", world, 1).optimal_return is None
