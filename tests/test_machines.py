"""Memory, waits, accelerators and damaged files."""

import loky
import numpy as np
import pytest

import jaxcur
from jaxcur import limits, progress_bars
from jaxcur.search.execution.keys import lasting_keys
from jaxcur.search.planning import Planner
from jaxcur.search.studies import estimate
from jaxcur.xla.dynamic_batching import Batched
from tests.helpers import ROOT, small
from tests.search.execution.test_stage_loop import Practice


@pytest.mark.parametrize(
    ("agent", "task", "advice"),
    [
        ({"hidden": [4096] * 16}, {}, "lower hidden"),
        ({"envs": 4096, "horizon": 4096}, {}, "lower envs or horizon"),
        ({}, {"size": 64, "levels": 100_000}, "lower `levels`"),
    ],
)
def test_what_does_not_fit_is_refused_at_once_with_its_key(agent, task, advice, monkeypatch):
    monkeypatch.setattr(limits, "available_bytes", lambda: 10**9)
    domain = jaxcur.MiniGrid.create("Empty-5x5", **task)
    with pytest.raises(jaxcur.InputError, match=advice):
        tasks = [jaxcur.Task("t", domain, steps=10**8)]
        jaxcur.Evaluator(jaxcur.Experiment(tasks, "t", agent={"kind": "ppo"} | agent))
    assert "training" not in vars(domain)


@pytest.mark.parametrize(
    ("line", "file"),
    [
        ("0::/jobs/7/step", "jobs/7/memory.max"),
        ("4:memory:/job", "memory/job/memory.limit_in_bytes"),
    ],
)
def test_the_limit_is_that_of_the_processs_own_cgroup(line, file, tmp_path, monkeypatch):
    (tmp_path / "own").write_text(f"3:cpu:/other\n{line}\n")
    (tmp_path / file).parent.mkdir(parents=True)
    monkeypatch.setattr(limits, "_OWN_CGROUPS", tmp_path / "own")
    monkeypatch.setattr(limits, "_CGROUPS", tmp_path)
    (tmp_path / file).write_text("max")
    assert limits.available_bytes() > 0
    (tmp_path / file).write_text("1000")
    assert limits.available_bytes() == 0


def test_agents_that_do_not_fit_the_device_go_on_in_narrower_calls():
    batched, widths = Batched(lambda _, number: 2 * number, 8), []
    real, most = batched.compiled, 2

    def compiled(common, rows):
        widths.append(len(rows[0]))
        if widths[-1] > most:  # A function that has been called before raises a ValueError.
            raise ValueError("RESOURCE_EXHAUSTED: Out of memory")
        return real(common, rows)

    batched.compiled, rows = compiled, [(np.int32(number),) for number in range(5)]
    assert batched(None, rows) == [0, 2, 4, 6, 8]
    assert widths == [8, 4, 2, 2, 2]
    most = 0
    with pytest.raises(MemoryError, match="one agent does not fit"):
        batched(None, rows)


def test_only_the_command_says_what_a_wait_is_for(monkeypatch, capsys):
    monkeypatch.setattr(progress_bars, "_SECONDS_WORTH_A_BAR", 0)
    with progress_bars.explaining_waits():
        assert list(progress_bars.counted(range(3), "Drawing")) == [0, 1, 2]
    assert "Drawing" in capsys.readouterr().err
    assert list(progress_bars.counted(range(3), "Drawing")) == [0, 1, 2]
    assert not capsys.readouterr().err


def test_an_estimate_counts_evaluation(monkeypatch):
    clock = [0.0]

    class Timed(Practice):
        def advance(self, skill, task, rng, steps):
            clock[0] += steps
            return skill

        def evaluate(self, skill, task, rng, episodes):
            clock[0] += episodes
            return skill

    monkeypatch.setattr(estimate.time, "perf_counter", lambda: clock[0])
    metrics = {"evaluate_steps": 50, "evaluation_episodes": 1000}
    tasks, learner = [jaxcur.Task("t", 1, steps=100)], jaxcur.PythonLearner(Timed())
    experiment = jaxcur.Experiment(tasks, "t", learner=learner, metrics=metrics)
    assert estimate.seconds_per_step(Planner(experiment)) == (100 + 3 * 1000) / 100


def test_workers_for_an_environment_in_python_stay_off_any_gpu(monkeypatch):
    monkeypatch.setattr(loky, "cpu_count", lambda: 64)
    monkeypatch.setattr(loky, "get_reusable_executor", lambda count, env, **_: env)
    task = jaxcur.Task("t", jaxcur.Gymnasium.create("CartPole-v1"), steps=1024)
    pool = jaxcur.Evaluator(
        jaxcur.Experiment([task], "t", agent={"kind": "ppo"})
    )._scheduler.workers
    assert (pool.count(), pool._pool()["JAX_PLATFORMS"]) == (64, "cpu")


def test_a_key_names_the_back_end_where_it_is_used():
    def differs(experiment):
        planner = Planner(experiment)
        return len({lasting_keys(planner, {}, each).experiment for each in ("cpu", "gpu")}) == 2

    in_python = jaxcur.Task("t", jaxcur.Gymnasium.create("CartPole-v1"), steps=1024)
    assert differs(small()) and differs(small(total_steps=1000))
    assert not differs(jaxcur.Experiment([in_python], "t", agent={"kind": "ppo"}))


def test_no_flipped_bit_in_a_policys_directory_changes_how_it_acts(tmp_path):
    data, path = (ROOT / "tests" / "learners" / "policy-format-1.npz").read_bytes(), tmp_path / "p"
    path.write_bytes(data)
    whole, refused = jaxcur.load_policy(path)._arrays, 0
    for place in range(data.index(b"PK\x01\x02"), len(data)):
        damaged = bytearray(data)
        damaged[place] ^= 1 << (place * 5 % 8)
        path.write_bytes(damaged)
        try:
            np.testing.assert_equal(jaxcur.load_policy(path)._arrays, whole)
        except jaxcur.InputError:
            refused += 1
    assert refused > 100
