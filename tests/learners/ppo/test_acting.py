"""Acting in NumPy is acting in compiled code, but for rounding."""

import chex
import jax
import numpy as np
import pytest

import jaxcur
from jaxcur.learners.ppo import acting, python_loop

pytestmark = pytest.mark.usefixtures("no_report")


def trained_with_both(monkeypatch, name, **agent):
    """Trains, and returns pairs of what was chosen and what compiled code would have chosen."""
    pairs = []

    def both(algorithm, given, own, count, *, most_likely=False):
        # Untrained heads are near 0, where every mistake would look like rounding.
        network = jax.tree.map(lambda x: 3 * x + 0.1, given.weights.network)
        given = given._replace(weights=given.weights._replace(network=network))
        usual = acting.chooser_for(algorithm, given, own, count, most_likely=most_likely)
        compiled = acting.CompiledChooser(algorithm, given, own, count, most_likely=most_likely)
        assert isinstance(usual, acting.NumpyChooser)

        def choose(*arguments):
            pairs.append((usual(*arguments)[1], compiled(*arguments)[1]))
            return None, pairs[-1][0]

        return choose

    monkeypatch.setattr(python_loop, "chooser_for", both)
    settings = {"kind": "ppo", "envs": 4, "horizon": 8, "hidden": [8, 8]} | agent
    task = jaxcur.Task(name, jaxcur.Gymnasium.create(name), steps=64, max_steps=10)
    jaxcur.train(jaxcur.Experiment([task], name, agent=settings), "none", workers=1)
    return pairs


@pytest.mark.parametrize(
    ("name", "agent"),
    [
        ("Pendulum-v1", {"initial_std": 0.5}),  # Its actions are from -2 to 2, and so are scaled.
        ("Acrobot-v1", {"shared": True, "activation": "relu"}),
        pytest.param("Pendulum-v1", {"deterministic": True}, marks=pytest.mark.slow),
        pytest.param("Blackjack-v1", {"deterministic": True}, marks=pytest.mark.slow),
    ],
)
def test_numpy_chooses_what_compiled_code_does(name, agent, monkeypatch):
    pairs = trained_with_both(monkeypatch, name, **agent)
    assert len(np.unique(np.concatenate([ours.actions for ours, _ in pairs]))) > 1
    for ours, compiled in pairs:
        chex.assert_trees_all_equal_shapes_and_dtypes(ours, compiled)
        chex.assert_trees_all_close(ours, compiled, rtol=1e-4, atol=1e-4)
