"""There is one teacher, or a refusal."""

import copy
import dataclasses
import gc
import multiprocessing
import pickle
import sys
import tempfile
import threading

import gymnasium
import pytest

import jaxcur
from tests.envs.test_curriculum_env import Countdown, uniform
from tests.helpers import python

pytestmark = pytest.mark.filterwarnings("ignore:.*fork")


def work(teacher):
    tasks = teacher.propose(50)
    teacher.update(iter(tasks), [1] * 50)
    return tuple(task["id"] for task in tasks), teacher.status().episodes


def wide():
    return jaxcur.Teacher({"id": range(1000)}, "uniform")


@pytest.mark.parametrize("how", ["fork", pytest.param("spawn", marks=pytest.mark.slow)])
def test_pools_and_processes_reach_the_original(how):
    context, teacher = multiprocessing.get_context(how), wide()
    with context.Pool(2) as pool:
        tasks, heard = zip(*pool.map(work, [teacher] * 4), strict=True)
    (child := context.Process(target=work, args=[teacher])).start()
    child.join()
    assert (len(set(tasks)), max(heard), teacher.status().episodes) == (4, 200, 250)


def test_a_teacher_that_a_worker_returns_is_the_parents():
    with multiprocessing.get_context("fork").Pool(1) as pool:
        teacher = pool.apply(wide)
    assert work(teacher)[1] == 50


def test_a_teacher_outlives_its_last_name_and_needs_no_short_path(tmp_path, monkeypatch):
    def made():
        teacher = uniform()
        make = [lambda: jaxcur.CurriculumEnv(Countdown, teacher)]
        envs = gymnasium.vector.AsyncVectorEnv(make, context="fork")
        envs.env_fns = None
        return envs

    (long := tmp_path / ("job" * 40)).mkdir()
    monkeypatch.setattr(tempfile, "tempdir", str(long) if sys.platform == "linux" else None)
    envs = made()
    gc.collect()
    assert envs.reset()[0].shape == (1, 1)
    envs.close()


def test_a_copy_in_this_process_is_whole_and_separate():
    teacher, stop = uniform(), threading.Event()

    def teach():
        while not stop.is_set():
            teacher.update(teacher.propose(16), [1.0] * 16)

    (thread := threading.Thread(target=teach)).start()
    histories = [pickle.loads(pickle.dumps(teacher)).history for _ in range(40)]
    stop.set()
    thread.join()
    assert all(each.sums[0, :, each.axis_rows(0)].sum() == each.episodes for each in histories)
    other = copy.deepcopy(teacher)
    assert other.propose(40) == teacher.propose(40)
    other.update({"length": 1}, 1)
    assert other.status().episodes == teacher.status().episodes + 1


def test_gymnasiums_copies_keep_the_teacher(monkeypatch):
    teacher = uniform()
    spec = gymnasium.envs.registration.EnvSpec(
        "Taught-v0", jaxcur.CurriculumEnv, kwargs={"make": Countdown, "teacher": teacher}
    )
    monkeypatch.setitem(gymnasium.registry, spec.id, spec)
    for env in gymnasium.make(spec.id), copy.deepcopy(jaxcur.CurriculumEnv(Countdown, teacher)):
        env.reset()
        while not env.step(0)[2]:
            pass
    assert teacher.status().episodes == 2


@dataclasses.dataclass
class Config:
    teacher: jaxcur.Teacher


@pytest.mark.parametrize(
    "copied",
    [
        lambda teacher: copy.deepcopy({"env": {"teacher": teacher}})["env"]["teacher"],
        lambda teacher: copy.deepcopy([teacher])[0],
        lambda teacher: copy.deepcopy(Config(teacher)).teacher,
    ],
)
def test_a_copied_configuration_holds_the_same_teacher(copied):
    teacher = uniform()
    assert copied(teacher) is teacher


@pytest.mark.parametrize("copied", [lambda env: pickle.loads(pickle.dumps(env)), copy.deepcopy])
def test_a_copied_environment_reports_to_the_original(copied):
    teacher = uniform()
    (env,) = copied((jaxcur.CurriculumEnv(Countdown, teacher),))
    env.reset()
    while not env.step(0)[2]:
        pass
    assert teacher.episodes == 1


def test_the_first_teacher_registers_the_fork_hook_and_no_import_does():
    script = (
        "import os; hooks = []\n"
        "os.register_at_fork = lambda **when: hooks.extend(when.values())\n"
        "from jaxcur import Teacher\n"
        "for _ in range(3):\n"
        "    print(sum('jaxcur' in str(getattr(hook, '__module__', '')) for hook in hooks))\n"
        "    Teacher({'a': [1, 2]})\n"
    )
    assert python("-c", script).stdout.split() == ["0", "1", "1"]


@pytest.mark.slow
def test_a_pickle_is_refused_while_its_original_would_not_hear_of_it(tmp_path):
    load = f"import pickle; t = pickle.load(open({str(tmp_path / 't')!r}, 'rb')); t.propose()"
    (tmp_path / "t").write_bytes(pickle.dumps(uniform()))
    assert "InputError: this is a copy of a teacher" in python("-c", load).stderr
    dump = f"pickle.dump(jaxcur.Teacher({{'a': [1, 2]}}), open({str(tmp_path / 't')!r}, 'wb'))"
    python("-c", f"import pickle, jaxcur; {dump}")
    assert python("-c", load).returncode == 0


@pytest.mark.slow
def test_a_teacher_that_each_worker_imports_is_refused(tmp_path):
    (script := tmp_path / "script.py").write_text(
        "import multiprocessing, jaxcur\n"
        "teacher = jaxcur.Teacher({'a': [1, 2]})\n"
        "def work(): teacher.update({'a': 1}, 1)\n"
        "if __name__ == '__main__': multiprocessing.get_context('spawn').Pool(1).apply(work)\n"
    )
    assert "made when a worker imported its module" in python(script).stderr
