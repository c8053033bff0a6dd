import math

import numpy as np
import pytest

import jaxcur
from jaxcur.envs.capabilities import level_seeds, success_of
from jaxcur.envs.return_bounds import best_possible, steps_to_goal
from jaxcur.envs.stepping import drawing_of
from tests.envs.test_check import Line


def test_a_spec_has_the_optional_members_of_a_users_domain():
    class Declared(Line):
        action_bounds = (-2, (1, 3))
        time_limit = 7
        return_range = (-7, -3)
        solved_at = -4

        def action_mask(self, state):
            return np.ones(2, bool)

    task = jaxcur.Task("t", Declared(), 1)
    np.testing.assert_array_equal(task.spec.action_bounds, [[-2, -2], [1, 3]])
    assert (task.max_steps, task.spec.return_range, task.spec.solved_at) == (7, (-7, -3), -4)
    assert task.spec.has_masks
    plain = jaxcur.Task("t", Line(), 1)
    assert (plain.max_steps, plain.spec.action_bounds, plain.spec.has_masks) == (50, None, False)


def test_a_users_method_is_not_mistaken_for_a_capability():
    def other_meaning(*arguments, **keywords):
        raise AssertionError("This is not for jaxcur to call.")

    class Lookalike(Line):
        draw = make_env = level_seeds = best_return = fewest_steps = other_meaning
        success_of = compiled_form = without_noise = at_goal = declared_spec = other_meaning

    task = jaxcur.Task("t", Lookalike(), 1)
    assert task.compiled_form() is task.domain
    assert (best_possible(task), steps_to_goal(task), drawing_of(task.domain)) == (-3, None, None)
    assert level_seeds(task.domain, evaluation=True) == ()
    assert success_of(task.domain, reward=1, reported=0) == 0


def test_a_minigrid_episode_is_won_if_it_pays():
    pytest.importorskip("minigrid")
    domain = jaxcur.MiniGrid.create("Empty-5x5", levels=3)
    assert [success_of(domain, reward, reported=math.nan) for reward in (0, 0.1)] == [0, 1]
    assert level_seeds(domain, evaluation=False) == range(3)
    assert domain.threshold_for(best_return=0.7) == 0.55
