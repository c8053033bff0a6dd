"""Eight agents at a time learn what each would alone, bit for bit."""

import jax
import numpy as np
import pytest

import jaxcur
from jaxcur.learners.curves import Evaluation
from jaxcur.learners.plan import WholeStage
from jaxcur.learners.sarsa import batching
from jaxcur.learners.session import trial_seeds
from jaxcur.search.execution import scheduler
from tests.helpers import dude, small

LONG = small(episodes=9, max_steps=130).tasks[:2]  # Traces are folded within an episode.
DUDE = [jaxcur.Task(name, dude("#......# #E.#.B<# ########"), 7, 30) for name in "ab"]
CASES = {
    "a final task": (small().tasks[:2], {}, Evaluation(10, 1), False),
    "a source task": (small().tasks[:2], {}, None, True),
    "evaluation and weights": (DUDE, {}, Evaluation(1, 1), True),
    "long episodes": (LONG, {}, Evaluation(99, 1), True),
    "no traces": (LONG, {"lambda": 0}, None, True),
    "divergence": (small().tasks[:2], {"alpha": 10}, None, True),
}


@pytest.fixture(autouse=True)
def on_every_jax(monkeypatch):
    monkeypatch.setattr(batching, "_SIMD_IS_FASTER", True)


@pytest.mark.parametrize("case", CASES)
def test_lanes_equal_agents_sequential(case, monkeypatch):
    (first, second), settings, evaluation, keep_agents = CASES[case]
    learner = jaxcur.Sarsa([first, second], settings, transfer="layerwise")
    seeds = trial_seeds(0, "", range(7))  # With three items, the last lanes run idle.
    ((trained, _),) = learner.train([learner.start(first, seeds)], first, seeds, None)
    batch = [learner.carry(trained, second), learner.start(second, seeds)]
    stage = WholeStage(
        task=second, episodes=second.episodes, evaluation=evaluation, keep_agents=keep_agents
    )
    ways, real = [], batching._compiled
    monkeypatch.setattr(batching, "_compiled", lambda *key: ways.append(key[-1]) or real(*key))

    def results(lanes):
        monkeypatch.setattr(batching, "LANES", lanes)
        ((_, items, curve),) = learner.train_stage([*batch, batch[0]], seeds, stage)
        return [agents and agents.weights for agents in items], tuple(curve)

    with jax.enable_x64(case == "long episodes"):
        simd, sequential = results(8), results(1000)
    np.testing.assert_equal(simd, sequential)
    assert ways == [True, False]
    assert simd[1][3].any() == (case == "divergence")


def test_only_much_training_is_worth_the_slower_compilation(monkeypatch):
    ways, real = [], batching._compiled
    monkeypatch.setattr(batching, "_compiled", lambda *key: ways.append(key[-1]) or real(*key))
    monkeypatch.setattr(scheduler, "_FEW_STEPS", 25 * 25 * 50)
    evaluator = jaxcur.Evaluator(small(trials=10), workers=1)
    evaluator.values([("plain",)], "regret")
    evaluator.values([("pit",)], "regret")
    assert ways == [False, False, True, True]
