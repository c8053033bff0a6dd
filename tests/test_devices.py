"""Which device an experiment trains on. A second CPU device stands in for the GPU."""

import json
import os
import textwrap

import pytest

import jaxcur
from jaxcur.search.execution.scheduler import device_for
from jaxcur.search.planning import Planner
from jaxcur.search.studies.exhaustive import device_to_exhaust
from tests.helpers import ROOT, python, small, with_sarsa


def beside_a_gpu(*arguments, **options):
    environment = os.environ | {"PYTHONPATH": str(ROOT)}
    done = python(ROOT / "tests" / "pretend_gpu.py", *arguments, env=environment, **options)
    assert done.returncode == 0, done.stderr
    return done


def script_beside_a_gpu(tmp_path, text):
    (tmp_path / "script.py").write_text(textwrap.dedent(text))
    return beside_a_gpu("script.py", cwd=tmp_path).stdout.splitlines()


def ppo(trials, **agent):
    tasks = [jaxcur.Task(n, jaxcur.MountainCar.create(), steps=2**17) for n in "abz"]
    return jaxcur.Experiment(tasks, "z", trials=trials, agent={"kind": "ppo"} | agent)


@pytest.mark.parametrize(
    ("experiment", "wants_card"),
    [
        (lambda: jaxcur.load_experiment("gridworld-12"), False),
        (lambda: jaxcur.load_experiment("gridworld-12", trials=100), False),
        (lambda: with_sarsa(small(), vmapped=True), True),
        (lambda: with_sarsa(small(trials=100_000), vmapped=False), False),
        (lambda: small(trials=100_000), True),
        (lambda: ppo(trials=2), False),
        (lambda: ppo(trials=64), True),
        (lambda: ppo(trials=1, envs=2048), True),
    ],
)
def test_a_search_wants_a_gpu_if_its_round_has_enough_agents(experiment, wants_card):
    assert device_for(Planner(experiment()), "auto").wants_card == wants_card


def test_exhaust_counts_all_distinct_agents():
    def choice(**changes):
        experiment = jaxcur.load_experiment("gridworld-12", **changes)
        return device_to_exhaust(experiment, "auto")

    assert not choice().wants_card
    assert choice(transfer="layerwise", trials=100).wants_card
    assert (
        device_to_exhaust(small(transfer="layerwise"), "auto").agents
        < 3 * Planner(small()).space.size
    )


@pytest.mark.parametrize("name", ["search", "exhaust", "train"])
def test_a_device_that_is_missing_or_unknown_is_refused(command, small_file, name, monkeypatch):
    monkeypatch.chdir(small_file.parent)
    status, _, errors = command(name, small_file, "--device=gpu")
    assert status == 2 and "JAX finds no GPU" in errors
    status, _, errors = command(name, small_file, "--device=cuda")
    assert status == 2 and "cuda" in errors and "gpu" in errors
    assert not (small_file.parent / "runs").exists()


def test_an_environment_in_python_cannot_be_sent_to_a_gpu():
    task = jaxcur.Task("t", jaxcur.Gymnasium.create("CartPole-v1"), steps=1024)
    with pytest.raises(jaxcur.InputError, match="environments in Python"):
        jaxcur.Evaluator(jaxcur.Experiment([task], "t", agent={"kind": "ppo"}), device="gpu")


@pytest.mark.slow
@pytest.mark.parametrize(
    ("flags", "device", "words"),
    [([], "cpu", "on the CPU, since 9 of its agents"), (["--device=gpu"], "gpu", "on the GPU")],
)
def test_a_command_says_which_device_it_chose(small_file, flags, device, words):
    done = beside_a_gpu("search", small_file, "--json", "--held_out_trials=2", *flags)
    assert json.loads(done.stdout)["device"] == device
    assert done.stderr.count("training on") == 1 and words in done.stderr


@pytest.mark.slow
def test_beside_a_gpu_the_cpu_gives_what_it_gives_alone_and_under_the_same_keys(tmp_path):
    with jaxcur.Evaluator(small(), store=tmp_path / "store") as evaluator:
        (value,) = evaluator.values([["fire"]], "regret")
    lines = script_beside_a_gpu(
        tmp_path,
        """
        import loky
        import jaxcur
        from tests.helpers import small

        loky.cpu_count = lambda: 64
        for options in [{}, {"store": "store"}, {"store": "store", "device": "gpu"}]:
            with jaxcur.Evaluator(small(), **options) as evaluator:
                (value,) = evaluator.values([["fire"]], "regret")
                print(evaluator.device, evaluator.cores, evaluator.steps > 0, value)
        """,
    )
    assert lines[:2] == [f"cpu 64 True {value}", f"cpu 64 False {value}"]
    assert lines[2].startswith("gpu 1 True")


@pytest.mark.slow
def test_a_simulator_multiplies_in_float32_on_a_gpu_unless_the_user_says_otherwise(tmp_path):
    lines = script_beside_a_gpu(
        tmp_path,
        """
        import jax
        import jaxcur

        seen = set()

        class Noted:
            actions = ("stay", "go")
            variables = (jaxcur.Variable("x", 0, 1),)
            reset = lambda self, key: jax.numpy.zeros(1)
            observe = lambda self, state: state

            def step(self, key, state, action):
                seen.add(jax.config.jax_default_matmul_precision)
                return state + 0.2 * action, -1.0, state[0] > 0.9

        for precision in (None, "tensorfloat32"):
            jax.config.update("jax_default_matmul_precision", precision)
            agent = {"kind": "ppo", "hidden": [2], "envs": 2, "horizon": 8}
            tasks = [jaxcur.Task(name, Noted(), steps=16) for name in "abz"]
            learner = jaxcur.PPO(tasks, agent, batch_size=2)
            evaluator = jaxcur.Evaluator(jaxcur.Experiment(tasks, "z", learner=learner, trials=1))
            assert not tasks[-1].may_have_chance  # This traces the step, and does not run it.
            seen.clear()
            evaluator.evaluate([["a"], ["b"]])
            print(evaluator.device, *seen)
        """,
    )
    assert lines == ["gpu highest", "gpu tensorfloat32"]


@pytest.mark.slow
@pytest.mark.parametrize("kind", ["sarsa", "ppo"])
def test_an_interrupted_run_goes_on_on_the_other_device(tmp_path, kind):
    lines = script_beside_a_gpu(
        tmp_path,
        f"""
        import jaxcur
        from jaxcur.training import worker_job
        from tests.released import experiments

        worker_job.SECONDS_BETWEEN_CHECKPOINTS = worker_job._WORK_FOR_A_CHECKPOINT = 0
        experiment = experiments.corridor(experiments.PPO if {kind == "ppo"} else {{}})
        real = worker_job.TrainingLoop.run

        def interrupted(loop, **options):
            for count, entry in enumerate(real(loop, **options)):
                if count == 4:
                    raise jaxcur.TrainingError("interrupted")
                yield entry

        for device, run in [("gpu", interrupted), ("cpu", interrupted), ("gpu", real)]:
            worker_job.TrainingLoop.run, steps = run, []
            try:
                options = {{"device": device, "total_steps": 100_000, "out": "folder"}}
                options["on_log"] = lambda entry: steps.append(entry["steps"])
                jaxcur.train(experiment, "uniform", **options)
            except jaxcur.TrainingError as error:
                assert str(error) == "interrupted", error
            print(min(steps), max(steps))
        """,
    )
    steps = [int(word) for line in lines for word in line.split()]
    assert steps == sorted(steps) and steps[1] > 0 and steps[-1] > 99_000
