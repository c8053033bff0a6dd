import numpy as np
import psutil
import pytest

import jaxcur
from jaxcur import limits
from jaxcur.search.execution import caches
from jaxcur.search.space import Space
from jaxcur.search.studies import exhaustive
from tests.helpers import ROOT, assert_identical, python, run_of, small

EVERYTHING = list(Space.of(["plain", "fire", "pit"], 3).curricula())


class Spy(jaxcur.Sarsa):
    """Counts the agents and steps that are really trained."""

    agents = steps = 0

    def train_stage(self, batch, seeds, stage):
        for trained in super().train_stage(batch, seeds, stage):
            self.agents += len(trained.curve.actions)
            self.steps += trained.curve.actions.sum()
            yield trained


def spied(job_size=None, transfer="layerwise"):
    experiment = small()
    learner = Spy(experiment.tasks, transfer=transfer)
    learner.job_size = job_size or learner.job_size
    return experiment.replace(learner=learner)


@pytest.fixture(scope="module")
def alone():
    experiment = small(transfer="layerwise")
    return [jaxcur.Evaluator(experiment).evaluate([c])[0] for c in EVERYTHING]


@pytest.mark.parametrize(("job_size", "workers"), [(1, 1), (2, 3), (7, 2), (1000, 1)])
def test_results_are_identical_at_any_job_size_and_number_of_workers(alone, job_size, workers):
    assert_identical(jaxcur.Evaluator(spied(job_size), workers=workers).evaluate(EVERYTHING), alone)


def test_results_survive_the_loss_of_cached_agents(alone, monkeypatch):
    monkeypatch.setattr(caches, "_MEMORY_BYTES", 1)
    evaluator = jaxcur.Evaluator(spied())
    assert_identical([evaluator.evaluate([c])[0] for c in EVERYTHING], alone)
    assert evaluator.experiment.learner.agents > 15 * 3


def test_a_trial_depends_on_its_index_and_the_seed_alone(alone):
    def returns(**settings):
        experiment = small(transfer="layerwise", **settings)
        return jaxcur.Evaluator(experiment).evaluate(EVERYTHING[3:4])[0].returns

    np.testing.assert_array_equal(returns(trials=100)[:3], alone[3].returns)
    assert (returns(seed=1) != alone[3].returns).any()
    assert (alone[3].returns[0] != alone[3].returns[1]).any()


# Under subset the source runs are plain, fire, pit, plain+fire and plain+pit. Layerwise adds
# plain+fire+pit and plain+pit+fire. Each has a final run, and so has the empty curriculum.
@pytest.mark.parametrize(("transfer", "runs"), [("subset", 11), ("layerwise", 15)])
@pytest.mark.parametrize("job_size", [1, 6, 1000])
@pytest.mark.parametrize("how", ["batch", "one by one", "exhaust"])
def test_each_prefix_and_agent_is_trained_once(transfer, runs, job_size, how, monkeypatch):
    monkeypatch.setattr(exhaustive, "_WINDOW", 2)
    done = []
    experiment = spied(job_size, transfer)
    evaluator = jaxcur.Evaluator(experiment, workers=1, progress=done.append)
    if how == "exhaust":
        assert jaxcur.exhaust(evaluator).agents == (runs + 1) / 2
    else:
        for batch in [EVERYTHING] if how == "batch" else [[c] for c in EVERYTHING]:
            evaluator.values(batch, "regret")
    assert experiment.learner.agents == runs * experiment.trials
    assert experiment.learner.steps == evaluator.steps
    assert sum(done) == pytest.approx(len(EVERYTHING))


def test_an_erased_task_changes_only_the_strong_time_to_threshold():
    long, short, erased = jaxcur.Evaluator(small()).evaluate([("pit", "fire"), ("fire",), ("pit",)])
    np.testing.assert_array_equal(long.returns, short.returns)
    extra = long.per_trial["source_steps"] - short.per_trial["source_steps"]
    np.testing.assert_array_equal(extra, erased.per_trial["source_steps"])
    times = [result.per_trial["time_to_threshold"] for result in (short, long)]
    assert np.isfinite(times[0]).any()
    np.testing.assert_array_equal(times[0] - extra, times[1])


def test_diverged_weights_are_reported_and_never_ranked():
    evaluator = jaxcur.Evaluator(small(episodes=100, agent={"alpha": 10, "epsilon": 1}))
    (result,) = evaluator.evaluate([["fire"]])
    assert result.diverged == 3 and np.isnan(list(result.metrics.values())).all()
    with pytest.raises(jaxcur.TrainingError, match="diverged"):
        jaxcur.find_curriculum(evaluator)


@pytest.mark.slow
def test_several_devices_give_the_same_results():
    code = """
import jax
jax.config.update("jax_num_cpu_devices", 3)
import jaxcur
from tests.helpers import assert_identical, small
used = set()
class Watched(jaxcur.Sarsa):
    def train_stage(self, *arguments):
        used.update(jax.numpy.zeros(1).devices())
        return super().train_stage(*arguments)
experiment = small()
experiment = experiment.replace(learner=Watched(experiment.tasks, vmapped=True))
batch = [(), ("fire",), ("plain", "pit"), ("pit",)]
spread = jaxcur.Evaluator(experiment, workers=3).evaluate(batch)
assert len(used) == 3
assert_identical(spread, jaxcur.Evaluator(experiment, workers=1).evaluate(batch))
"""
    result = python("-c", code, cwd=ROOT)
    assert result.returncode == 0, result.stderr


def test_closing_frees_the_store(tmp_path):
    with jaxcur.Evaluator(small(), store=tmp_path / "store", workers=2) as evaluator:
        with evaluator.on_trials(range(5, 7)) as borrower:
            borrower.evaluate([()])
        assert jaxcur.exhaust(evaluator).best("regret")[1] < 0
    assert str(tmp_path / "store") not in [file.path for file in psutil.Process().open_files()]
    for closed in (evaluator, borrower):
        with pytest.raises(jaxcur.InputError, match="closed"):
            closed.evaluate([()])
    evaluator.close()


@pytest.mark.parametrize("cached", [False, True])
@pytest.mark.parametrize("trials", [range(0, 6, 2), range(5, 0, -2)])
def test_a_range_with_a_step_gives_its_own_trials(trials, cached, tmp_path):
    (every,) = jaxcur.Evaluator(small(trials=6)).evaluate([["fire"]])
    evaluator = jaxcur.Evaluator(small(trials=6), store=tmp_path / "store")
    evaluator.evaluate([["fire"]] * cached)
    (some,) = evaluator.on_trials(trials).evaluate([["fire"]])
    np.testing.assert_equal(some.returns, every.returns[list(trials)])
    np.testing.assert_equal(
        some.per_trial, {k: v[list(trials)] for k, v in every.per_trial.items()}
    )


def test_a_view_counts_as_the_array_that_it_keeps_alive():
    batch = np.zeros((100, 1000))
    assert caches.bytes_held([batch[0], batch[1]]) // 10_000 == batch.nbytes // 10_000


def test_an_agent_too_large_for_memory_is_refused(monkeypatch):
    monkeypatch.setattr(limits, "available_bytes", lambda: 4 * 10**9)
    narrow = {name: {"width": 1e-4} for name in ("position", "velocity")}
    task = jaxcur.Task("f", jaxcur.MountainCar.create(), 1, variables=narrow)
    experiment = jaxcur.Experiment([task], "f", agent={"tilings": 64, "max_tiles": 2**22})
    with pytest.raises(jaxcur.InputError, match=r"4.0 GB are available; .* max_tiles"):
        jaxcur.Evaluator(experiment).evaluate([()])


def test_costly_evaluations_make_small_jobs():
    task = jaxcur.Task("f", jaxcur.MountainCar.create(), 100, 1000)
    experiment = jaxcur.Experiment([task], "f", metrics={"evaluation_episodes": 10_000})
    assert (
        len(jaxcur.Evaluator(experiment)._scheduler.split(run_of(experiment, "f", trials=10))) == 10
    )


def test_a_quiet_view_counts_its_steps_in_the_evaluator_and_reports_nothing():
    done = []
    evaluator = jaxcur.Evaluator(small(), progress=done.append)
    with evaluator.quiet() as quiet:
        (result,) = quiet.evaluate([["plain"]])
    assert evaluator.steps == sum(stage.steps.sum() for stage in result.stages)
    assert done == []
    evaluator.evaluate([["plain"]])  # Closing the view has left the evaluator open.
    assert done == [1]
