"""Files that the release cb0a8e8 wrote, from `experiments.py`. Never write them again."""

import importlib
import io
import json
import zipfile
from pathlib import Path
from unittest import mock

import numpy as np
import pytest

import jaxcur
from jaxcur.search.execution.caches import AgentCache
from jaxcur.search.execution.jobs import train_runs
from jaxcur.search.execution.keys import TemporaryKeys, lasting_keys
from jaxcur.search.planning import Planner
from jaxcur.storage.archive import within
from jaxcur.storage.migrations import stores
from jaxcur.storage.names import CLASSES, stored_class, stored_name
from jaxcur.storage.teacher import set_state
from jaxcur.teachers.success_model import SuccessModel
from tests.helpers import experiment_key, run_of
from tests.released import experiments

HERE = Path(__file__).parent
pytestmark = pytest.mark.filterwarnings("ignore:task 'end'. the threshold is")
# Format 1 also held these, which follow from the family.
DERIVED = ("_strides", "sizes", "firsts", "_row", "history/tasks")


def members(name):
    with zipfile.ZipFile(HERE / name) as archive:
        return {member: archive.read(member) for member in archive.namelist()}


def needs_extras(name):
    if "sb3" in name:
        pytest.importorskip("stable_baselines3")


def slow_but(quick, names):
    return [pytest.param(n, marks=() if n in quick else pytest.mark.slow) for n in names]


def unpacked_folder(name, tmp_path):
    needs_extras(name)
    with zipfile.ZipFile(HERE / "training-1.zip") as archive:
        archive.extractall(tmp_path, [n for n in archive.namelist() if n.startswith(f"{name}/")])
    return tmp_path / name, next((tmp_path / name).glob("*-0"))


def as_released(experiment):
    """PPO had no running statistics or bias in memory, so its results are found without them."""
    off = {"normalize_observations": False, "normalize_rewards": False, "memory_bias": 0}
    return experiment.updated(agent=off) if experiment.agent.kind == "ppo" else experiment


def arrays_of(file):
    return {name: array for name, array in np.load(file).items() if name != "header"}


@pytest.mark.parametrize("name", slow_but(["ppo", "python-learner"], experiments.FOLDERS))
def test_a_training_folder_opens_whole_and_goes_on(name, tmp_path, no_report):
    (folder, run), (make, teacher, steps) = (
        unpacked_folder(name, tmp_path),
        experiments.FOLDERS[name],
    )
    log, before = (run / "log.jsonl").read_text(), arrays_of(run / "checkpoint.npz")
    (agent,) = {*run.glob("policy.npz"), *run.glob("agent.pickle")}
    saved = agent.read_bytes()
    agent.unlink()  # So the run is restored from its checkpoint, and saved again.
    options = {"out": folder, "workers": 1}
    if any(key.endswith("pickle") for key in before):  # Format 1 signed nothing.
        with pytest.raises(jaxcur.InputError, match="--trust"):
            jaxcur.train(make(), teacher, total_steps=steps, **options)
        options["trust"] = True
    record = jaxcur.train(make(), teacher, total_steps=steps, **options).first
    *kept, added = (run / "log.jsonl").read_text().splitlines()
    assert (record.steps, kept, json.loads(added)["kind"]) == (steps, log.splitlines(), "end")
    if agent.suffix == ".npz":
        now = {key: x for key, x in arrays_of(agent).items() if not key.startswith("critic/")}
        np.testing.assert_equal(now, arrays_of(io.BytesIO(saved)))
    after = [array.tobytes() for array in arrays_of(run / "checkpoint.npz").values()]
    data = [key for key in before if not key.endswith((*DERIVED, "pickle"))]
    # The state of the old auto becomes episodes for today's, of which its history knows nothing.
    data = [key for key in data if not (teacher == "auto" and key.startswith("teacher/method/"))]
    assert [key for key in data if before[key].tobytes() not in after] == []
    if name != "sarsa":  # Its schedule rules out another budget.
        more = jaxcur.train(make(), teacher, total_steps=3 * steps, out=folder, workers=1).first
        assert more.steps == 3 * steps and more.evaluations[:2] == record.evaluations[:2]


def test_a_folder_with_a_range_goes_on_with_its_grid(tmp_path, no_report):
    with zipfile.ZipFile(HERE / "training-range-1.zip") as archive:
        archive.extractall(tmp_path)
    assert len(experiments.with_a_range().family.tasks) == 1
    for steps in (16_384, 24_576):
        training = jaxcur.train(
            experiments.with_a_range(), total_steps=steps, out=tmp_path, workers=1
        )
        assert len(training.experiment.family.tasks) == 9
        assert steps - 500 < training.history.steps <= training.first.steps == steps


@pytest.mark.parametrize("name", CLASSES)
def test_each_stored_name_has_its_class(name):
    assert stored_name(stored_class(name)) == name


def test_a_saved_teacher_keeps_the_settings_that_it_had(tmp_path, monkeypatch):
    files = members("teachers-1.zip")
    (tmp_path / "old").write_bytes(files["progress.npz"])
    jaxcur.Teacher.load(tmp_path / "old").save(tmp_path / "new")
    monkeypatch.setattr("jaxcur.teachers.progress.LearningProgress.exploration", 1)
    expected = json.loads(files["answers.json"])["progress"]["next"]
    for file in ("old", "new"):
        proposed = experiments.teach(jaxcur.Teacher.load(tmp_path / file), 6)
        assert proposed == list(map(pytest.approx, expected))


def test_a_saved_auto_tells_the_new_one_what_it_knew(tmp_path):
    (tmp_path / "old").write_bytes(members("teachers-1.zip")["auto.npz"])
    teacher, old = jaxcur.Teacher.load(tmp_path / "old"), arrays_of(tmp_path / "old")
    np.testing.assert_array_equal(teacher.state()["history/sums"], old["history/sums"])
    known, tried = old["method/learnability.scores.means"], old["method/lengths.weights"] > 3

    def error(each):
        model = SuccessModel(each.family)
        set_state(model, within("method/model.", each.state()))
        return abs(model.predicted(each.family.grid)[0] - known)[tried].mean()

    assert error(teacher) < error(jaxcur.Teacher(teacher.family)) / 2


def test_an_auto_that_was_adr_on_a_large_family_goes_on_past_its_box():
    teacher = jaxcur.Teacher.load(HERE / "large-auto-1.npz")
    assert (teacher.name, teacher.episodes) == ("auto", 1024)
    ours, new = (
        np.mean(list(x.propose_arrays(99).values()))
        for x in (teacher, jaxcur.Teacher(teacher.family))
    )
    assert ours > new + 1


@pytest.mark.parametrize("name", experiments.TEACHERS)
def test_a_saved_teacher_goes_on_as_it_would_have(name, tmp_path):
    files = members("teachers-1.zip")
    (tmp_path / "old").write_bytes(files[f"{name}.npz"])
    expected, method = json.loads(files["answers.json"])[name], experiments.TEACHERS[name]
    own = None if isinstance(method, str) else method
    jaxcur.Teacher.load(tmp_path / "old", own).save(tmp_path / "new")
    for file in ("old", "new"):
        teacher = jaxcur.Teacher.load(tmp_path / file, own)
        assert teacher.status().episodes == 280
        proposed = experiments.teach(teacher, 6)
        if name not in ("auto", "learnability"):  # Those have changed.
            assert proposed == list(map(pytest.approx, expected["next"]))


@pytest.mark.parametrize("name", ["memory", "deterministic", "sb3-normalized", "sb3-zip"])
def test_a_policy_of_format_2_acts_as_it_did(name, tmp_path):
    needs_extras(name * name.endswith("zip"))
    files = members("policies-2.zip")
    (tmp_path / "policy").write_bytes(files[f"{name}.npz"])
    policy = jaxcur.load_policy(tmp_path / "policy", deterministic=True)
    actions = [policy(np.float32([1, 0, speed])) for speed in (-2, 0, 3)]
    np.testing.assert_allclose(actions, json.loads(files["answers.json"])[name], rtol=1e-4)


@pytest.mark.parametrize("name", ["sarsa-maps", "ppo-levels", "ppo-pendulums"])
def test_an_ask_and_tell_state_knows_its_experiment(name, tmp_path):
    (state := tmp_path / "state").write_bytes(members("ask-tell-2.zip")[name])
    experiment = experiments.SEARCHES[name]()
    search = jaxcur.AskTell(experiment, "greedy", trials=2, state=state)
    assert search.done and (search.result().curriculum, search.result().value) == (("a",), 1.125)
    with pytest.raises(jaxcur.InputError, match="differs in: agent"):
        jaxcur.AskTell(experiment.updated(agent={"gamma": 0.5}), "greedy", trials=2, state=state)


@pytest.mark.filterwarnings("ignore::jaxcur.ResultWarning")
@pytest.mark.parametrize("name", experiments.SEARCHES)
def test_stored_results_are_found_under_the_same_keys(name, monkeypatch):
    needs_extras(name)
    monkeypatch.setattr("jaxcur.storage.libraries._installed", lambda package: ["1"])
    monkeypatch.setattr("jaxcur.search.execution.keys.VERSION", 1)  # Of auto, as a baseline.
    expected = json.loads((HERE / "keys.json").read_text())[name]
    if name == "ppo-poles":  # Those had wrong physics, and are found only with the same.
        assert experiment_key(as_released(experiments.SEARCHES[name]())) != expected["experiment"]
        monkeypatch.setattr("jaxcur.envs.gymnax._DERIVED", {})
    if name in ("ppo-pendulums", "ppo-longer-limit"):  # Those did not scale their actions.
        assert experiment_key(as_released(experiments.SEARCHES[name]())) != expected["experiment"]
        monkeypatch.setattr("jaxcur.learners.ppo.learner.fitted_scale", lambda tasks: None)
    experiment = as_released(experiments.SEARCHES[name]())
    keys = lasting_keys(Planner(experiment), {})
    stages = run_of(experiment, *expected.pop("stages")).stages
    # The program that wrote these had imported gymnax, which has a Pendulum-v1 too.
    importlib.import_module("gymnax")
    keys = stores.keys_in_use(keys, has_any=lambda _: True)
    found = keys.experiment, keys.key_of(stages).hex(), keys.key_of_agents(stages[:1]).hex()
    assert found == tuple(expected.values())


@pytest.mark.slow
@pytest.mark.parametrize("name", experiments.WITH_AGENTS)
def test_stored_agents_go_on_in_the_next_stage(name):
    needs_extras(name)
    experiment = as_released(experiments.WITH_AGENTS[name]())
    store = mock.Mock(get=mock.Mock(return_value=members("agents-cb0a8e8.zip")[name]))
    stored = AgentCache(store, TemporaryKeys()).get(run_of(experiment, "a"))
    assert stored.history.steps.tolist() == [256]
    run, plan = run_of(experiment, "a", "z"), Planner(experiment).plan("z")
    (finished,) = train_runs(Planner(experiment), [run], [stored], plan)
    assert finished.curve.actions.sum() == 256 and not finished.curve.diverged.any()
