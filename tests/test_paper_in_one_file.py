"""`examples/paper_in_one_file.py` is a second implementation, so it has to agree with jaxcur's."""

import functools
import importlib.util
import itertools
import re

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import jaxcur
from tests.helpers import ROOT, python

EXAMPLE = ROOT / "examples" / "paper_in_one_file.py"
TRIALS = 1000
FALSE_ALARMS = 1e-4  # The most that one comparison fails by chance, if the learners are the same.


def load_example():
    """Returns a new copy of the module, of which nothing has been compiled."""
    spec = importlib.util.spec_from_file_location(EXAMPLE.stem, EXAMPLE)
    module = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    return module


@functools.cache
def experiment():
    """The example's tasks and settings, as an experiment of jaxcur's."""
    example = load_example()
    reach, width = example.SIDE - 1, 1 / example.TILES
    variables = {
        "treasure.x": {"range": [-reach, reach], "width": width},
        "treasure.y": {"range": [reach, -reach], "width": width},  # Rows count down, and y up.
    }
    tasks = [
        jaxcur.Task(
            name,
            jaxcur.GridWorld.from_map(rows.split()),
            episodes=example.EPISODES,
            max_steps=example.MAX_STEPS,
            variables=variables,
        )
        for name, rows in example.MAPS.items()
    ]
    agent = {
        "alpha": example.ALPHA,
        "gamma": example.GAMMA,
        "lambda": example.LAMBDA,
        "epsilon": example.EPSILON,
        "tilings": example.TILINGS,
    }
    return jaxcur.Experiment(tasks, example.FINAL, agent=agent, trials=TRIALS)


@functools.cache
def evaluated(curriculum):
    with jaxcur.Evaluator(experiment(), workers=1) as evaluator:
        (result,) = evaluator.evaluate([curriculum])
    return result


def disagreement(example, curriculum):
    """Compares each episode's mean return, and the mean regret. Above 1, the learners differ.

    The two draw different random numbers. If they are the same learner, then the difference d
    between two trials is symmetric about 0, however rare a fall into a pit is. So by Hoeffding's
    inequality, |Σ d| / √(Σ d²) exceeds x with a probability of at most 2 exp(-x² / 2).
    """
    keys = jax.random.split(jax.random.key(0), TRIALS)
    (returns,) = example.final_returns([curriculum], keys)
    result = evaluated(curriculum)
    ours = np.column_stack([returns, example.regret(returns)]).astype(float)
    theirs = np.column_stack([result.returns, result.per_trial["regret_raw"]])
    differences = ours - theirs
    statistics = abs(differences.sum(axis=0)) / np.linalg.norm(differences, axis=0)
    bound = np.sqrt(2 * np.log(2 * len(statistics) / FALSE_ALARMS))
    return statistics.max() / bound


def test_its_step_is_gridworlds_in_every_cell_of_every_map():
    example = load_example()
    side = example.SIDE
    cases = np.array(list(itertools.product(range(side), range(side), range(4))), np.int32)
    positions, actions = cases[:, :2], cases[:, 2]

    def as_x_and_y(position):
        return np.stack([position[..., 1], side - 1 - position[..., 0]], axis=-1)

    for name, rows in example.MAPS.items():
        task, world = example.parse(rows), experiment().by_name[name].domain
        start = world.reset(key := jax.random.key(0))
        np.testing.assert_array_equal(as_x_and_y(task.start), start.position)

        states = type(start)(position=as_x_and_y(positions))
        states, *expected = jax.vmap(world.step, (None, 0, 0))(key, states, actions)
        reached, *outcome = jax.vmap(example.step, (None, 0, 0))(task, positions, actions)
        np.testing.assert_array_equal(as_x_and_y(reached), states.position)
        np.testing.assert_array_equal(outcome, expected)


@pytest.mark.slow
def test_its_regret_is_the_evaluators():
    result = evaluated(())
    regret = load_example().regret(jnp.asarray(result.returns))
    np.testing.assert_array_equal(regret, result.per_trial["regret_raw"])


@pytest.mark.slow
@pytest.mark.parametrize("curriculum", [(), ("near", "open")], ids=str)
def test_it_learns_as_the_evaluator_does(curriculum):
    assert disagreement(load_example(), curriculum) < 1


@pytest.mark.slow
def test_the_comparison_notices_another_lambda():
    example = load_example()
    example.LAMBDA = 0.8
    assert disagreement(example, ()) > 1


@pytest.mark.slow
def test_the_comparison_notices_an_agent_that_transfers_nothing():
    example = load_example()
    learn_task = example.learn_task
    example.learn_task = lambda task, weights, key: learn_task(task, 0 * weights, key)
    assert disagreement(example, ("near", "open")) > 1


@pytest.mark.slow
def test_it_prints_a_curriculum_that_the_evaluator_also_finds_better_than_none():
    result = python(EXAMPLE)
    printed = re.fullmatch(
        r"Best curriculum: (.+) → final\nRegret in held-out trials: (\S+), and (\S+) without.*\n",
        result.stdout,
    )
    assert printed, result.stdout + result.stderr
    with_curriculum, without = (
        evaluated(curriculum).per_trial["regret_raw"]
        for curriculum in [tuple(printed[1].split(" → ")), ()]
    )
    assert with_curriculum.mean() > without.mean()
    for value, regrets in [(printed[2], with_curriculum), (printed[3], without)]:
        standard_error = regrets.std() * np.sqrt(1 / load_example().TRIALS + 1 / TRIALS)
        assert abs(float(value) - regrets.mean()) < 4 * standard_error
