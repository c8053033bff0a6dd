"""A folder loses no agent, sees a change to a task's files or code, and sees nothing else."""

import importlib
import shutil
import sys
from pathlib import Path

import gymnasium
import pytest
from absl import flags

import jaxcur
from jaxcur.experiments.identity import OUTPUT, file_digests, included_files
from jaxcur.search.execution.keys import lasting_keys
from jaxcur.search.planning import Planner
from jaxcur.storage.fingerprint import FingerprinterWithoutVersions, code_digests
from jaxcur.training.folder import TrainingFolder
from jaxcur.training.folder_claim import check_code, claim
from jaxcur.training.settings import LoopSettings
from tests.training.test_folder import agent
from tests.training.test_train import ladder

pytestmark = pytest.mark.usefixtures("no_report")

ENV = """
import os, pathlib, gymnasium, numpy as np
RATE = 1.0

class Env(gymnasium.Env):
    observation_space, action_space = gymnasium.spaces.Box(0, 1, (1,)), gymnasium.spaces.Discrete(2)

    def __init__(self, data=None, log=None, mode="a", size=1):
        self.log = log

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        return np.zeros(1, np.float32), {}

    def step(self, action):
        if self.log:
            with open(self.log, "a") as file:
                file.write("step")
        return np.zeros(1, np.float32), RATE * float(os.getenv("FOLDER_BONUS", 1)), True, False, {}

def beside():
    return Env(pathlib.Path(__file__).with_name("beside.csv"))
"""


@pytest.fixture
def write_module(tmp_path, monkeypatch):
    """Returns a function from a module's name and text to that module. It runs in `tmp_path`."""
    code = tmp_path / "code"
    code.mkdir()
    monkeypatch.syspath_prepend(code)
    monkeypatch.chdir(tmp_path)

    def write(name, text):
        (code / f"{name}.py").write_text(text)
        importlib.invalidate_caches()
        return importlib.import_module(name.removesuffix("/__init__").replace("/", "."))

    return write


def experiment_of(env, **keys):
    task = jaxcur.Task("t", jaxcur.Gymnasium.create(env, **keys), max_steps=5)
    return jaxcur.Experiment([task], "t", total_steps=1024, agent={"kind": "ppo"})


def begin(experiment, path="run"):
    """Does to the folder what `train` does before it trains, and leaves an agent there."""
    with TrainingFolder(path) as folder:
        claim(folder, experiment, LoopSettings(), (), {"none": "none"}, None, {})
    Path(path, "policy.npz").touch()


def test_an_agent_whose_run_was_deleted_is_not_overwritten(tmp_path):
    jaxcur.train(ladder(), out=tmp_path)
    shutil.rmtree(tmp_path / "auto-0")
    with pytest.raises(jaxcur.InputError, match=r"differs in seed \(was 0, is 1\)"):
        jaxcur.train(ladder(), out=tmp_path, seed=1)
    with pytest.raises(jaxcur.InputError, match="would overwrite that agent"):
        jaxcur.train(ladder(), "none", out=tmp_path)
    assert agent(tmp_path / "agent.pickle") == 80


def test_the_best_agent_is_kept_when_only_a_worse_run_is_left(tmp_path):
    jaxcur.train(ladder(), ["auto", "none"], out=tmp_path, workers=1)
    shutil.rmtree(tmp_path / "auto-0")
    with pytest.warns(jaxcur.ResultWarning, match="is kept as kept-1-agent.pickle"):
        jaxcur.train(ladder(), "none", out=tmp_path)
    assert agent(tmp_path / "kept-1-agent.pickle") == 80
    assert agent(tmp_path / "agent.pickle") == agent(tmp_path / "none-0" / "agent.pickle") != 80


def test_a_run_that_starts_again_keeps_its_earlier_agent(tmp_path):
    jaxcur.train(ladder(), out=tmp_path)
    (tmp_path / "auto-0" / "checkpoint.npz").unlink()
    with pytest.warns(jaxcur.ResultWarning, match="is kept as"):
        jaxcur.train(ladder(total_steps=100), out=tmp_path)
    assert agent(tmp_path / "auto-0" / "kept-1-agent.pickle") == 80
    assert agent(tmp_path / "agent.pickle") < 80


@pytest.mark.parametrize(
    ("keys", "file", "named"),
    [
        ({"data": "map"}, "map", "map"),
        ({"data": {"levels": [Path("a.txt")]}}, "a.txt", "a.txt"),
        ({"options": {"layout": "a.txt"}}, "a.txt", "a.txt"),
        ({"data": "levels/"}, "levels/1.txt", "levels/"),
        (None, "code/beside.csv", "beside.csv"),
    ],
)
def test_an_edit_to_a_named_file_is_another_task(keys, file, named, write_module):
    module = write_module("own_env", ENV)
    Path(file).parent.mkdir(exist_ok=True)
    Path(file).write_text("1")
    experiment = experiment_of(module.Env, **keys) if keys else experiment_of(module.beside)

    def key_in_a_store():
        return lasting_keys(Planner(experiment), {}).experiment

    begin(experiment)
    before = key_in_a_store()
    Path(file).write_text("2")
    with pytest.raises(jaxcur.InputError, match=f"has changed: {named};"):
        begin(experiment)
    assert key_in_a_store() != before
    Path(file).write_text("1")
    begin(experiment)
    assert key_in_a_store() == before


def test_a_log_and_a_word_that_is_also_a_folder_are_no_part_of_the_task(write_module):
    Path("train").mkdir()
    Path("train/notes.txt").write_text("1")
    experiment = experiment_of(write_module("own_env", ENV).Env, log="log.txt", mode="train")
    assert file_digests(experiment.tasks) == {"t": {"log.txt": OUTPUT}}
    begin(experiment)
    Path("log.txt").unlink()
    begin(experiment)


def test_a_models_includes_and_meshes_are_found(tmp_path):
    (tmp_path / "meshes").mkdir()
    (tmp_path / "scene.xml").write_text('<m><mesh file="leg.stl"/><include file="body.xml"/></m>')
    (tmp_path / "body.xml").write_text('<m><compiler meshdir="meshes"/><i file="scene.xml"/></m>')
    (tmp_path / "meshes" / "leg.stl").touch()
    found = included_files(tmp_path / "scene.xml")
    assert found == [tmp_path / "body.xml", tmp_path / "meshes" / "leg.stl"]


def test_a_robots_model_counts_wherever_its_code_finds_it(write_module, tmp_path):
    pytest.importorskip("mujoco")
    assets = Path(importlib.import_module("gymnasium.envs.mujoco").__file__).with_name("assets")
    model = Path(shutil.copy(assets / "inverted_pendulum.xml", tmp_path / "robot-1.xml"))
    text = "import gymnasium\ndef make(n=1):\n"
    text += "    return gymnasium.make('InvertedPendulum-v5', xml_file=f'./robot-{n}.xml')"
    experiment = experiment_of(write_module("own_robot", text).make)
    begin(experiment)
    model.write_text(model.read_text().replace("-9.81", "-1.62"))
    with pytest.raises(jaxcur.InputError, match=r"has changed: robot-1\.xml"):
        begin(experiment)
    assert file_digests(experiment_of("InvertedPendulum-v5").tasks) == {"t": {}}


def test_a_refusal_names_the_value_that_changed(write_module, monkeypatch):
    module = write_module("own_env", ENV)
    begin(experiment_of(module.Env, size=1, mode="b"))
    with pytest.raises(jaxcur.InputError, match=r"differs in task 't' \(size\);"):
        begin(experiment_of(module.Env, size=2, mode="b"))
    with monkeypatch.context() as patch:
        patch.setenv("FOLDER_BONUS", "2")
        with pytest.raises(jaxcur.InputError, match=r"reads: \$FOLDER_BONUS;"):
            begin(experiment_of(module.Env, size=1, mode="b"))
    module.RATE = 2.0
    with pytest.raises(jaxcur.InputError, match=r"reads: own_env\.RATE;"):
        begin(experiment_of(module.Env, size=1, mode="b"))


def test_what_an_import_adds_counts_only_once_both_programs_have_it(write_module, monkeypatch):
    Path("code/own_package").mkdir()
    package = write_module("own_package/__init__", "SIZE = 1")
    text = "import own_package\nfrom absl.flags import FLAGS\n"
    text += "def read(x): return own_package.SIZE, x.drawing.speed, FLAGS, x.own_flag, 'Own-v0'"
    read = write_module("own_reader", text).read
    before = code_digests(read)

    drawing = write_module("own_package/drawing", "speed = 1")
    spec = gymnasium.envs.registration.EnvSpec("Own-v0", "a:b")
    monkeypatch.setitem(gymnasium.registry, "Own-v0", spec)
    flags.DEFINE_integer("own_flag", 1, "")
    try:
        imported = code_digests(read)
        check_code("it", read, before, imported)
        for owner, name, value, named in [
            (package, "SIZE", 2, "own_package.SIZE"),
            (drawing, "speed", 2, "own_package.drawing.speed"),
            (spec, "kwargs", {"size": 2}, "gymnasium's Own-v0"),
            (flags.FLAGS["own_flag"], "value", 2, "--own_flag"),
        ]:
            with monkeypatch.context() as patch:
                patch.setattr(owner, name, value)
                with pytest.raises(jaxcur.InputError, match=f"reads: {named};"):
                    check_code("it", read, imported, code_digests(read))
    finally:
        delattr(flags.FLAGS, "own_flag")


def test_a_folder_of_format_2_goes_on_after_gymnax_is_imported_and_still_sees_an_edit(monkeypatch):
    pytest.importorskip("gymnax")
    part = [jaxcur.Gymnasium.create("Pendulum-v1")]
    with monkeypatch.context() as patch:
        patch.delitem(sys.modules, "gymnax.registration")
        recorded = FingerprinterWithoutVersions().summary(part) | {"format": 2}
    check_code("it", part, recorded, code_digests(part))
    monkeypatch.setattr(gymnasium.registry["Pendulum-v1"], "kwargs", {"g": 1.0})
    with pytest.raises(jaxcur.InputError, match="the code of it has changed"):
        check_code("it", part, recorded, code_digests(part))


def test_a_state_of_ask_and_tell_knows_the_files(write_module):
    Path("a.txt").write_text("1")
    domain = jaxcur.Gymnasium.create(write_module("own_env", ENV).Env, data="a.txt")
    tasks = [jaxcur.Task(name, domain, 1, max_steps=5) for name in "ab"]
    experiment = jaxcur.Experiment(tasks, "b")
    jaxcur.AskTell(experiment, state="state.jsonl")
    Path("a.txt").write_text("2")
    with pytest.raises(jaxcur.InputError, match=r"differs in: the file a\.txt"):
        jaxcur.AskTell(experiment, state="state.jsonl")
