import chex
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from scipy import stats

from jaxcur.learners.ppo.network import sum_rows
from jaxcur.learners.ppo.objective import Distribution, advantages, clipped_objective
from jaxcur.learners.ppo.rollout import shuffled


class ByHand(chex.TestCase):
    @chex.variants(with_jit=True, without_jit=True)
    def test_advantages(self):
        """The middle step goes on in the first column, is terminal in the next, and is cut off."""
        rewards = jnp.tile(jnp.array([[1.0], [2], [4]]), 3)
        values = jnp.tile(jnp.array([[2.0], [4], [8], [16]]), 3)
        ended = jnp.zeros((3, 3), bool).at[1, 1:].set(True)
        cut_values = jnp.zeros((3, 3)).at[1, 2].set(20)
        estimate = self.variant(lambda *x: advantages(*x, gamma=0.5, lambda_=0.5))
        # The errors are 1, then 2, -2 or 8, and then 4.
        expected = [[1 + 3 / 4, 1 - 2 / 4, 1 + 8 / 4], [2 + 4 / 4, -2, 8], [4, 4, 4]]
        np.testing.assert_array_equal(estimate(rewards, values, ended, cut_values), expected)

    @chex.variants(with_jit=True, without_jit=True)
    def test_clipping(self):
        log_ratios = jnp.log(jnp.array([2, 2, 0.5, 0.5, 1.1]))
        gains = jnp.array([1.0, -1, 1, -1, 2])
        objective = self.variant(jax.value_and_grad(lambda x: clipped_objective(x, gains, 0.2)))
        value, gradient = objective(log_ratios)
        assert value == pytest.approx((1.2 - 2 + 0.5 - 0.8 + 2.2) / 5)
        np.testing.assert_allclose(5 * gradient, [0, -2, 0.5, 0, 2.2], rtol=1e-6)


def test_distributions():
    discrete = Distribution(jnp.log(jnp.tile(jnp.array([[0.1, 0.6, 0.3]]), (4, 1))), None)
    assert discrete.act(jnp.array([0.05, 0.15, 0.65, 0.999])).tolist() == [0, 1, 1, 2]
    assert discrete.entropy() == pytest.approx(stats.entropy([0.1, 0.6, 0.3]))
    normal = Distribution(jnp.ones((1, 2)), jnp.log(jnp.array([1, 3.0])))
    theirs = stats.norm(1, [1, 3])
    assert normal.log_prob(jnp.array([[0, 2.0]])) == pytest.approx(theirs.logpdf([0, 2]).sum())
    assert normal.entropy() == pytest.approx(theirs.entropy().sum())


def test_the_sum_of_rows_is_the_product_with_one_hot_features():
    rng = np.random.default_rng(0)
    weights, active = rng.normal(size=(30, 8)).astype(np.float32), rng.integers(30, size=(5, 14))
    forms = lambda w: sum_rows(w, np.uint32(active)), lambda w: np.eye(30)[active].sum(1) @ w
    both = (jax.jit(jax.value_and_grad(lambda w, f=f: jnp.sin(f(w)).sum()))(weights) for f in forms)
    chex.assert_trees_all_close(*both, atol=1e-4)


def test_a_shuffle_has_everything_once_and_anything_anywhere():
    orders = jax.jit(jax.vmap(lambda key: shuffled(60, key)))(
        jax.random.split(jax.random.key(0), 3000)
    )
    assert (np.sort(orders) == np.arange(60)).all()
    assert stats.chisquare(np.bincount(orders[:, 0])).pvalue > 0.001
