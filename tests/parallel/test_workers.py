"""A result does not depend on where it ran, and workers end with their parent."""

import os
import signal
import subprocess
import sys
import threading
import time

import psutil
import pytest

import jaxcur
from jaxcur.search.execution import scheduler
from tests.helpers import python, small
from tests.learners.test_adapters import Diary, experiment

pytestmark = pytest.mark.slow

PRELUDE = """
import importlib, os, pathlib, time, jaxcur
def value(learner, workers, store=None):
    tasks = [jaxcur.Task(name, None, 1) for name in "ab"]
    setup = jaxcur.Experiment(tasks, "b", trials=2, learner=jaxcur.PythonLearner(learner))
    return jaxcur.Evaluator(setup, workers=workers, store=store).values([["a"]], "jumpstart")[0]
"""
LEARNER = """
import jaxcur
class Giving:
    def start(self, *_): return 0
    carry = start
    def train(self, *_): return 0, jaxcur.Curve([{}], [1])
"""


def test_a_worker_has_the_parents_settings_environments_flags_and_code(tmp_path):
    state = "jnp.ones(1).itemsize + 10 * gymnasium.make('Mine-v0').action_space.n + FLAGS.rate"
    code = f"""{PRELUDE}{LEARNER.format(state)}
import gymnasium, jax, jax.numpy as jnp
from absl.flags import DEFINE_float, FLAGS
jax.config.update("jax_enable_x64", True)
gymnasium.register("Mine-v0", "gymnasium.envs.toy_text:FrozenLakeEnv")
DEFINE_float("rate", 0, "")
FLAGS(["program", "--rate=0.5"])
print(value(Giving(), 2))
source = pathlib.Path("mine.py")
source.write_text({LEARNER.format("SCALE")!r} + "SCALE = 1")
import mine
print(value(mine.Giving(), 2, "store"))
source.write_text({LEARNER.format("2.0 * SCALE")!r} + "SCALE = 1")
importlib.reload(mine)
print(value(mine.Giving(), 2, "store"), value(mine.Giving(), 1, "store"))
mine.SCALE = 3
print(value(mine.Giving(), 2, "store"))
source.write_text({LEARNER.format("7")!r})
value(mine.Giving(), 2)
"""
    result = python("-B", "-c", code, cwd=tmp_path)
    assert result.stdout.split() == ["48.5", "1.0", "2.0", "2.0", "6.0"], result.stderr
    assert "a worker has other code for mine.Giving.train" in result.stderr


class Homesick(Diary):
    def __init__(self):
        super().__init__()
        self.home = os.getpid()

    def train(self, *arguments):
        assert os.environ["XLA_PYTHON_CLIENT_PREALLOCATE"] == "false"
        return super().train(*arguments) if os.getpid() == self.home else 1 / 0


def test_a_failure_in_a_worker_says_so():
    with pytest.raises(jaxcur.TrainingError, match=r"ZeroDivision.*in a worker process"):
        jaxcur.Evaluator(experiment(jaxcur.PythonLearner(Homesick())), workers=2).evaluate([()])


def test_threads_serve_many_jobs_and_end_with_their_evaluator(monkeypatch):
    threads, real = [], scheduler.run_job

    def run_job(*arguments, **options):
        threads.append(threading.current_thread())
        return real(*arguments, **options)

    monkeypatch.setattr(scheduler, "run_job", run_job)
    with jaxcur.Evaluator(small(), workers=2) as evaluator:
        evaluator.values([("plain", "fire"), ("fire", "pit"), ("pit", "fire")], "regret")
    assert len(threads) > len(set(threads))
    for thread in threads:
        thread.join(30)
    assert not any(thread.is_alive() for thread in threads)


@pytest.mark.parametrize(("ending", "workers"), [("SIGKILL", 2), ("SIGINT", 2), ("SIGINT", 1)])
def test_a_hung_learner_ends_with_its_parent(tmp_path, ending, workers):
    hang = "pathlib.Path('hanging').touch() or time.sleep(600)"
    interruptible = "import signal; signal.signal(signal.SIGINT, signal.default_int_handler)"
    code = f"{interruptible}{PRELUDE}{LEARNER.format(hang)}value(Giving(), {workers})"
    with subprocess.Popen([sys.executable, "-c", code], cwd=tmp_path) as process:
        while process.poll() is None and not (tmp_path / "hanging").exists():
            time.sleep(0.02)
        children = psutil.Process(process.pid).children(recursive=True)
        process.send_signal(signal.Signals[ending])
        assert process.wait(30) != 0 and len(children) >= 2 * (workers - 1)
    deadline = time.monotonic() + 30
    while any(map(is_alive, children)):
        assert time.monotonic() < deadline
        time.sleep(0.05)


def is_alive(process):
    try:
        return process.status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False
