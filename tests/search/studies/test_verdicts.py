"""A verdict claims no more than its own table shows."""

import html
import json

import numpy as np
import pytest

import jaxcur
from tests.helpers import small
from tests.search.execution.test_stage_loop import Practice, practice


def test_what_beats_the_curriculum_is_named_and_recommended():
    comparison = jaxcur.compare_curricula(
        practice(), ["other"], against=[["quick"]], baselines="none", metric="max_return", trials=6
    )
    assert comparison.recommended == ("quick",) and "worth its cost" not in comparison.verdict
    assert comparison.verdict.startswith("Use [quick] instead")


def test_a_reports_verdict_counts_the_variations_and_the_search(tmp_path):
    def wasteful(problem):
        problem.evaluate([["idle", "quick"]])

    found = jaxcur.find_curriculum(practice(), "max_return", wasteful, held_out_trials=6)
    assert (found.search_steps, found.run_steps) == (2 * (35 + 80), 80)
    assert "2.9 times one run" in str(found)
    verdict = found.reported(tmp_path).baselines.verdict
    assert "instead" in verdict and "[quick]" in verdict and "worth its cost" not in verdict
    assert "The search itself is not in these steps: it took 230, 2.9 times one run" in verdict
    assert verdict in html.unescape((tmp_path / "report.html").read_text())


def test_jumpstart_says_nothing_of_cost():
    verdict = jaxcur.compare_curricula(practice(), ["quick"], metric="jumpstart", trials=6).verdict
    assert "worth its cost" not in verdict and "does not show whether it repays" in verdict


class Fragile:
    def start(self, task, rng):
        return 0.0

    def carry(self, skill, task):
        return skill

    def advance(self, skill, task, rng, steps):
        breaks = not skill + task.domain and rng.random() < 0.1
        return -1.0 if breaks else skill + task.domain

    def evaluate(self, skill, task, rng, episodes):
        return skill


def unless_broken(result):
    """A trial that diverged has NaN for every metric."""
    last = result.evaluations[:, -1]
    return np.where(last < 0, np.nan, last)


def test_a_baseline_that_diverges_gives_no_verdict():
    tasks = [jaxcur.Task("a", 1, steps=2), jaxcur.Task("z", 0, steps=2)]
    setup = jaxcur.Experiment(tasks, "z", learner=jaxcur.PythonLearner(Fragile()))
    comparison = jaxcur.compare_curricula(
        jaxcur.Evaluator(setup, workers=1), ["a"], baselines="none", metric=unless_broken, trials=10
    )
    assert comparison.verdict.startswith("There is no verdict against the final task alone")
    assert "do not help" not in comparison.verdict


class Unreliable(Practice):
    """One trial in five learns nothing."""

    def start(self, task, rng):
        return -1000.0 * (rng.random() < 0.2)


@pytest.mark.parametrize("metric", ["time_to_threshold", "weak_time_to_threshold"])
@pytest.mark.slow
def test_auto_names_a_winner_although_some_trials_miss(metric):
    setup = practice().experiment.replace(learner=jaxcur.PythonLearner(Unreliable()), trials=10)
    options = {"held_out_trials": 0, "step_budget": 20_000}
    found = jaxcur.find_curriculum(jaxcur.Evaluator(setup, workers=1), metric, "auto", **options)
    assert "quick" in found.curriculum and np.isfinite(found.value) and found.search.misses
    assert found.headline.startswith("Best curriculum") and "missed the threshold" in str(found)
    hopeless = jaxcur.Evaluator(setup.updated(metrics={"threshold": 1e6}), workers=1)
    with pytest.warns(jaxcur.ResultWarning, match="tie"):
        found = jaxcur.find_curriculum(hopeless, metric, "auto", **options)
    assert found.headline.startswith("No curriculum reached")


@pytest.mark.parametrize("algorithm", ["auto", "random"])
def test_the_batch_size_and_not_the_workers_shapes_a_search(algorithm, command, small_file):
    def history(*flags):
        limits = f"--algorithm={algorithm}", "--step_budget=30000", "--held_out_trials=0", "--json"
        return json.loads(command("search", small_file, *limits, *flags)[1])["history"]

    usual = history("--workers=1")
    assert history("--workers=7") == usual
    assert algorithm != "auto" or history("--batch_size=7") != usual


def test_a_race_counts_towards_the_cost():
    plain, raced = (
        jaxcur.find_curriculum(small(), race=r, held_out_trials=0) for r in (False, True)
    )
    assert raced.search_steps > 2 * plain.search_steps == 2 * plain.history[-1].steps
