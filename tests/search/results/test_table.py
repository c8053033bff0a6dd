import random

import numpy as np
import pytest

import jaxcur
from jaxcur.experiments.names import BUNDLED_FOLDER, PAPER_SIZED
from jaxcur.search.algorithms.searches import FIXED_TRIALS
from jaxcur.search.metrics import METRICS
from tests.helpers import assert_identical, small


@pytest.fixture(scope="module")
def pair():
    experiment = jaxcur.load_experiment("blockdude-9", max_length=2, trials=3, transfer="layerwise")
    return jaxcur.exhaust(experiment), jaxcur.Evaluator(experiment)


@pytest.mark.parametrize("algorithm", FIXED_TRIALS)
@pytest.mark.parametrize("metric", ["regret", "time_to_threshold"])
def test_a_search_on_a_table_equals_a_live_one(pair, algorithm, metric):
    on_table, live = (
        jaxcur.find_curriculum(scorer, metric, algorithm, budget=40, held_out_trials=0)
        for scorer in pair
    )
    assert on_table == live


def test_the_history_counts_the_steps_that_were_simulated():
    evaluator = jaxcur.Evaluator(small())
    assert jaxcur.find_curriculum(evaluator).history[-1].steps == evaluator.steps


def test_ranks_and_the_best(pair):
    table, _ = pair
    for metric in METRICS:
        values = dict(zip(table.curricula(), table.values(table.curricula(), metric), strict=True))
        top = max(values.values())
        tied = [curriculum for curriculum, value in values.items() if value == top]
        assert table.best(metric) == (min(tied, key=len), top)
        if np.isfinite(top):
            assert table.rank(top, metric) == (1, len(tied) - 1)
        runner_up = max((value for value in values.values() if value < top), default=-np.inf)
        rank = table.rank(runner_up, metric)
        assert rank.rank == len(tied) + 1 if np.isfinite(runner_up) else rank is None


def test_a_table_survives_saving(pair, tmp_path):
    pair[0].save(tmp_path / "table")
    loaded, curricula = jaxcur.load_table(tmp_path / "table"), list(pair[0].curricula())
    assert loaded.info == pair[0].info
    assert_identical(loaded.evaluate(curricula), pair[1].evaluate(curricula))


def test_a_store_is_a_table_once_it_is_complete(tmp_path):
    path = tmp_path / "store"
    jaxcur.Evaluator(small(), store=path).evaluate([()])
    with pytest.raises(jaxcur.InputError, match="jaxcur exhaust"):
        jaxcur.load_table(path)
    table = jaxcur.exhaust(jaxcur.Evaluator(small(), store=path))
    assert_identical(
        *(each.evaluate(table.curricula()) for each in (table, jaxcur.load_table(path)))
    )
    jaxcur.exhaust(jaxcur.Evaluator(small(seed=5, max_length=1), store=path))
    with pytest.raises(jaxcur.InputError, match=r"2 \(experiment, subset, seed 5\)"):
        jaxcur.load_table(path)
    assert len(jaxcur.load_table(path, experiment=2)) == 4


def test_the_bundled_tables_are_small():
    assert sum(path.stat().st_size for path in BUNDLED_FOLDER.glob("*.npz")) < 10_000_000


@pytest.mark.parametrize("name", PAPER_SIZED)
def test_a_bundled_table_matches_the_code(name):
    """Another processor's rounding may flip a tie, after which a trial goes its own way."""
    table = jaxcur.load_table(name)
    evaluator = jaxcur.Evaluator(jaxcur.load_experiment(name, transfer="layerwise"))
    assert table.info == evaluator.info
    sample = random.Random(0).sample(list(table.curricula()), 40)
    both = [scorer.evaluate(sample) for scorer in (table, evaluator)]
    for key in ("jumpstart", "regret", "max_return", "source_steps", "final_steps"):
        stored, live = (np.array([result.per_trial[key] for result in results]) for results in both)
        # Trials are the independent units: curricula share their random numbers.
        differences = (stored - live).mean(axis=0)
        assert abs(differences.mean()) <= 5 * differences.std(ddof=1) / np.sqrt(len(differences))
        assert np.isclose(stored, live).mean() > 0.5
