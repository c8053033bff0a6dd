"""`jaxcur train`: its stopping rule, its folder, and each kind of learner."""

import io
import json
import pickle
import shutil
import signal
import subprocess
import sys
import time
from pathlib import Path

import jax
import numpy as np
import pytest

import jaxcur
from jaxcur.learners.ppo.settings import PpoSettings
from jaxcur.tasks.target import Goals
from jaxcur.training import driver, worker_job
from jaxcur.training.best_agents import BestAgents
from jaxcur.training.comparison import TeacherComparison
from jaxcur.training.folder import TrainingFolder, read_checkpoint
from jaxcur.training.record import Measurement, RunRecord
from jaxcur.training.settings import LoopSettings
from jaxcur.xla.dynamic_batching import Batched
from tests.experiments.test_families import Street, family_file
from tests.helpers import capped, python, small

PPO = {"kind": "ppo", "hidden": [8]}
SB3 = {"kind": "sb3", "n_steps": 64, "n_epochs": 1, "policy_kwargs": {"net_arch": [8]}}


def street(agent, total_steps, **metrics):
    task = jaxcur.Task("end", Street(20), max_steps=30, easier={"distance": [1, 3, 6, 10, 15]})
    metrics = {"threshold": 0.9, "success": "terminated"} | metrics
    return jaxcur.Experiment([task], "end", total_steps=total_steps, agent=agent, metrics=metrics)


class Climber:
    """It wins any task up to its skill, and learns only in the one just above that."""

    def start(self, task, random):
        return 0

    def carry(self, skill, task):
        return skill

    def train_episodes(self, skill, tasks, random):
        episodes = []
        for task in tasks:
            level = task.domain["level"]
            episodes.append(jaxcur.Episode(1.0 * (skill >= 10 * level), 5, skill >= 10 * level))
            skill += (skill // 10 + 1 == level) * 1
        return skill, episodes

    def evaluate(self, skill, task, random, episodes):
        return 1.0 * (skill >= 10 * task.domain["level"])


def ladder(learner=None, levels=range(8), total_steps=8000, **metrics):
    task = jaxcur.Task("top", {"level": 8}, max_steps=5, easier={"level": levels})
    learner, metrics = learner or jaxcur.PythonLearner(Climber()), {"threshold": 1} | metrics
    return jaxcur.Experiment(
        [task], "top", total_steps=total_steps, learner=learner, metrics=metrics
    )


def log_of(folder, kind=None):
    entries = map(json.loads, (folder / "log.jsonl").read_text().splitlines())
    return [entry for entry in entries if kind in (None, entry["kind"])]


class Second(jaxcur.TeachingMethod):
    def weights(self):
        return np.arange(self.family.size) == 1


@pytest.mark.parametrize(
    ("agent", "steps"),
    [(PPO, 16384), ({}, 480), pytest.param(SB3, 512, marks=pytest.mark.slow)],
    ids=["ppo", "sarsa", "sb3"],
)
@pytest.mark.slow
def test_the_teachers_choice_reaches_each_learner_from_the_first_episode(
    agent, steps, tmp_path, no_report
):
    if agent is SB3:
        pytest.importorskip("stable_baselines3")
    result = jaxcur.train(street(agent, steps), Second, out=tmp_path, keep_going=True)
    entries = log_of(tmp_path / "Second-0", "training")
    assert [list(entry["tasks"]) for entry in entries] == [["distance=3"]] * 2
    assert all(entry["score"] == pytest.approx(entry["return"]) for entry in entries)
    assert steps - 16 * 30 <= result.history.steps <= result.first.steps == steps
    assert not agent or (0 < entries[-1]["entropy"] < np.log(2) and entries[-1]["value_loss"] > 0)
    assert result.policy()(np.float32([1])) in (0, 1)


@pytest.mark.parametrize(("agent", "steps"), [(PPO, 131072), ({}, 48000)], ids=["ppo", "sarsa"])
def test_a_teacher_solves_what_the_final_task_alone_does_not(agent, steps):
    # With standardized inputs, PPO's untrained critic can lead it down this street by chance.
    agent = agent and agent | {"normalize_observations": False, "normalize_rewards": False}
    result = jaxcur.train(street(agent, steps), "auto,none")
    (taught,), (alone,) = result.teachers.values()
    assert taught.solved_at == taught.steps < steps and taught.final_return >= 0.9
    assert (alone.solved_at, alone.steps, alone.final_return) == (None, steps, 0)
    episodes = 20 if agent else 1  # Sarsa(λ) is greedy, and the street is deterministic.
    assert alone.evaluation_steps == 30 * (
        episodes * len(alone.evaluations) + (100 if agent else 1)
    )
    policy = result.policy(deterministic=True)
    assert [policy(np.float32([left])) for left in range(1, 21)] == [1] * 20


@pytest.mark.slow
@pytest.mark.parametrize("kind", ["ppo", "sarsa"])
def test_under_vmap_trials_and_teachers_share_their_calls(kind, monkeypatch):
    experiment, sizes = street(PPO if kind == "ppo" else {}, 16384 if kind == "ppo" else 960), []
    if kind == "ppo":
        learner = jaxcur.PPO(experiment.tasks, PPO, batch_size=4)
    else:
        learner = jaxcur.Sarsa(experiment.tasks, vmapped=True)
    experiment, original = experiment.replace(learner=learner), Batched._in_chunks

    def counted(batched, common, rows):
        sizes.append(len(rows))
        return original(batched, common, rows)

    # Each run's play-off has its own number of rounds, so from there on they are out of step.
    before_play_offs, choose = [], BestAgents.choose

    def noted(*arguments):
        before_play_offs.append(list(sizes))
        return choose(*arguments)

    monkeypatch.setattr(Batched, "_in_chunks", counted)
    monkeypatch.setattr(BestAgents, "choose", noted)
    together = jaxcur.train(experiment, "frontier,adr", trials=2, workers=1, keep_going=True)
    if jax.__version_info__ < (0, 12):
        assert set(before_play_offs[0]) == {4}
    else:  # There a CPU takes them one by one.
        assert sizes == []
    alone = jaxcur.train(experiment, "frontier", keep_going=True)
    assert alone.first == together.first
    np.testing.assert_equal(*(dict(np.load(io.BytesIO(r.agent_file))) for r in (alone, together)))


def test_luck_in_one_evaluation_does_not_solve_a_task():
    class Lucky(Climber):
        def evaluate(self, skill, task, random, episodes):
            return float(random.random() < 0.5)

    record = jaxcur.train(
        ladder(jaxcur.PythonLearner(Lucky()), total_steps=3000, evaluation_episodes=1)
    ).first
    assert record.solved_at is None and 3 < len(record.confirmations) < len(record.evaluations)


@pytest.mark.parametrize("wrap", [jaxcur.PythonLearner, jaxcur.JaxLearner])
def test_a_learner_of_ones_own(wrap, tmp_path, no_report):
    result = jaxcur.train(ladder(wrap(Climber())), out=tmp_path)
    assert result.first.solved_at and result.first.evaluation_steps is None
    assert result.agent == pickle.loads((tmp_path / "agent.pickle").read_bytes()) == 80


@pytest.mark.parametrize(
    ("methods", "error", "message"),
    [
        ({"train_episodes": property(), "train": print}, jaxcur.InputError, "use jaxcur.Teacher"),
        ({"train_episodes": lambda *_: 3}, jaxcur.TrainingError, "not .agent, episodes"),
        ({"train_episodes": lambda *_: (3, [])}, jaxcur.TrainingError, "0 episodes for 8 tasks"),
        (
            {"train_episodes": lambda *_: 1 / 0},
            jaxcur.TrainingError,
            "trial 0: .*ZeroDivisionError",
        ),
    ],
)
def test_a_learner_that_cannot_report_its_episodes(methods, error, message):
    with pytest.raises(error, match=message):
        jaxcur.train(ladder(jaxcur.PythonLearner(type("Own", (Climber,), methods)())))


def test_a_failure_says_where_it_got_stuck():
    verdict = jaxcur.train(ladder(levels=[0, 1, 2, 4])).verdict
    assert "top is not solved in 8,000 steps" in verdict
    assert "on level, from 2 (score 1.00) to 4 (0.00)" in verdict


class Runner(Climber):
    """Its return is the number of its episodes so far, up to the task's `most`."""

    def train_episodes(self, skill, tasks, random):
        skill = min(skill + len(tasks), tasks[0].domain["most"])
        return skill, [jaxcur.Episode(skill, 5)] * len(tasks)

    def evaluate(self, skill, task, random, episodes):
        return skill


@pytest.mark.parametrize(("most", "advice"), [(10**5, "more steps"), (9, "Easier variants")])
def test_a_failure_with_only_returns_to_go_by_says_whether_they_still_rise(most, advice):
    task = jaxcur.Task("far", {"most": most}, steps=4000, max_steps=5)
    metrics = {"threshold": 10**6, "evaluate_steps": 500}
    learner = jaxcur.PythonLearner(Runner())
    verdict = jaxcur.train(
        jaxcur.Experiment([task], "far", learner=learner, metrics=metrics)
    ).verdict
    assert advice in verdict and "won" not in verdict


def test_a_score_of_ones_own():
    result = jaxcur.train(ladder(total_steps=400, success=lambda e: e.task["level"] / 8), "uniform")
    assert result.history.recent_scores()[:9] == pytest.approx(np.arange(9) / 8)
    with pytest.raises(jaxcur.InputError, match="does not say whether its episodes terminated"):
        jaxcur.train(ladder(success="terminated"))


def assert_same_run(first, second):
    assert log_of(first) == log_of(second)
    np.testing.assert_equal(*(dict(np.load(each / "policy.npz")) for each in (first, second)))
    np.testing.assert_equal(tuple(read_checkpoint(first)), tuple(read_checkpoint(second)))


@pytest.mark.parametrize(("agent", "steps"), [(PPO, 49152), ({}, 2000)], ids=["ppo", "sarsa"])
def test_an_interrupted_run_ends_bit_for_bit(agent, steps, tmp_path, monkeypatch, no_report):
    setup = street(agent, steps, success=None)
    jaxcur.train(setup, keep_going=True, out=tmp_path / "whole")
    monkeypatch.setattr(worker_job, "SECONDS_BETWEEN_CHECKPOINTS", 0)
    monkeypatch.setattr(worker_job, "_WORK_FOR_A_CHECKPOINT", 0)
    write, written = driver.write_bytes, []

    def failing(path, data):  # Every third checkpoint is lost, after its log has been written.
        written.extend([path] * (path.name == "checkpoint.npz"))
        if path.name == "checkpoint.npz" and len(written) % 3 == 0:
            raise KeyboardInterrupt
        write(path, data)

    monkeypatch.setattr(driver, "write_bytes", failing)
    for _ in range(20):
        try:
            jaxcur.train(setup, keep_going=True, out=tmp_path / "parts")
            break
        except KeyboardInterrupt:
            assert read_checkpoint(tmp_path / "parts" / "auto-0")
    assert len(written) > 8
    assert_same_run(tmp_path / "whole" / "auto-0", tmp_path / "parts" / "auto-0")


def test_a_larger_budget_extends_a_run(tmp_path, no_report):
    options = {"keep_going": True, "total_steps": 45056}
    straight = jaxcur.train(street(PPO, 9), **options)
    jaxcur.train(street(PPO, 13000), keep_going=True, out=tmp_path)
    extended = jaxcur.train(street(PPO, 13000), out=tmp_path, **options)
    assert (
        extended.first.steps == 45056 and extended.first.final_return == straight.first.final_return
    )
    np.testing.assert_equal(*(each.policy()._leaves for each in (straight, extended)))


def test_a_folder_serves_one_experiment_and_one_process(tmp_path, no_report, monkeypatch):
    setup = street({}, 480)
    first = jaxcur.train(setup, out=tmp_path)
    for changes, message in [
        ({"seed": 1}, "another experiment, which differs in seed"),
        ({"total_steps": 960}, "a schedule that follows it"),
        ({"total_steps": 240}, "has taken 480 steps"),
    ]:
        with pytest.raises(jaxcur.InputError, match=message):
            jaxcur.train(setup, out=tmp_path, **changes)
    with TrainingFolder(tmp_path), pytest.raises(jaxcur.InputError, match="another process"):
        jaxcur.train(setup, out=tmp_path)
    with pytest.raises(jaxcur.InputError, match="is from something else"):
        jaxcur.train(setup, out=tmp_path / "auto-0")
    with monkeypatch.context() as patch:
        patch.setattr(driver, "TrainingJob", None)
        assert jaxcur.train(setup, out=tmp_path).teachers == first.teachers
    (tmp_path / "auto-0" / "checkpoint.npz").write_bytes(b"PK")
    with pytest.raises(jaxcur.InputError, match="damaged one; to start that run again, delete it"):
        jaxcur.train(setup, out=tmp_path)


def change_default(monkeypatch, settings, name, value):
    monkeypatch.setattr(settings.model_fields[name], "default", value)
    settings.model_rebuild(force=True)


@pytest.mark.parametrize("made_by", ["format 1", "a table", "a learner"])
def test_a_folder_goes_on_with_the_defaults_that_it_was_made_with(made_by, tmp_path, no_report):
    def trained(folder, steps, **agent):
        setup = street(PPO | agent, steps)
        if made_by == "a learner":
            setup = setup.replace(learner=jaxcur.PPO(setup.tasks, PPO | agent))
        return jaxcur.train(setup, keep_going=True, out=tmp_path / folder)

    if made_by == "format 1":
        shutil.unpack_archive(Path(__file__).with_name("training-format-1.zip"), tmp_path / "a")
    else:
        trained("a", 16384)
    shutil.copytree(tmp_path / "a", tmp_path / "b")
    trained("a", 24576)
    try:
        with pytest.MonkeyPatch.context() as patch:
            change_default(patch, PpoSettings, "learning_rate", 0.5)
            patch.setitem(LoopSettings.__init__.__kwdefaults__, "held_out_episodes", 20)
            assert PpoSettings().learning_rate == 0.5
            with pytest.raises(jaxcur.InputError, match="another experiment, which differs in"):
                trained("b", 24576, learning_rate=0.5)
            trained("b", 24576)
    finally:
        PpoSettings.model_rebuild(force=True)
    assert_same_run(tmp_path / "a" / "auto-0", tmp_path / "b" / "auto-0")
    settings = json.loads((tmp_path / "b" / "training.json").read_text())["settings"]
    assert (settings["agent.learning_rate"], settings["agent.shared"]) == (0.001, False)


def test_a_setting_that_is_no_longer_given_is_a_change(tmp_path, no_report):
    jaxcur.train(street({"alpha": 0.2}, 480), out=tmp_path)
    with pytest.raises(jaxcur.InputError, match=r"differs in agent\.alpha"):
        jaxcur.train(street({}, 480), out=tmp_path)


@pytest.mark.slow
def test_a_run_loads_nothing_of_the_searches(tmp_path):
    path = family_file(tmp_path, "mountaincar", "max_steps = 200", "goal = [-0.2, 0.2]")
    code = (
        f"import sys, jaxcur; jaxcur.train({str(path)!r})\n"
        "print(*(name for name in sys.modules if name.startswith('jaxcur.')))"
    )
    loaded = python("-c", code).stdout.split()
    unused = "search", "envs.gymnasium", "learners.custom", "learners.sarsa.learner", "plotting"
    assert "jaxcur.training.loop" in loaded
    assert [name for name in loaded if name.removeprefix("jaxcur.").startswith(unused)] == []


def test_a_folder_of_format_1_goes_on(tmp_path, no_report):
    shutil.unpack_archive(Path(__file__).with_name("training-format-1.zip"), tmp_path)
    before = RunRecord.from_json(read_checkpoint(tmp_path / "auto-0").record)
    after = jaxcur.train(street(PPO, 24576), keep_going=True, out=tmp_path).first
    assert (before.steps, after.steps, after.evaluations[:2]) == (16384, 24576, before.evaluations)
    scores = [entry["score"] for entry in log_of(tmp_path / "auto-0", "training")]
    assert len(scores) == 3 and scores[2] > scores[0] + 0.2


@pytest.mark.slow
def test_stable_baselines_goes_on_from_a_checkpoint(tmp_path, no_report):
    pytest.importorskip("stable_baselines3")
    for steps in (512, 1024):
        jaxcur.train(street(SB3, steps), keep_going=True, out=tmp_path)
    assert [entry["n_updates"] for entry in log_of(tmp_path / "auto-0", "training")] == [
        4,
        8,
        12,
        16,
    ]


@pytest.mark.slow
def test_weights_that_diverge_end_a_run_and_replace_no_policy(tmp_path, no_report):
    result = jaxcur.train(street(PPO | {"reward_scale": 1e38}, 10**6), out=tmp_path)
    assert [agent.steps for agent in result.first.agents.values()] == [8192, 8192]
    assert "The weights diverged" in result.verdict
    assert all(np.isfinite(leaf).all() for leaf in result.policy()._leaves)
    assert not list(tmp_path.rglob("last-*"))


def test_a_comparison_on_known_records():
    def records(*times):
        curves = (
            [Measurement(0, 0, 1), Measurement(20, t / 100 if t else 0, 1), Measurement(100, 1, 1)]
            for t in (t or 0 for t in times)
        )
        return [
            RunRecord(100, time, curve, curve[-1:])
            for time, curve in zip(times, curves, strict=True)
        ]

    teachers = {"a": records(10, 20, 30), "b": records(60, 72, 78), "c": records(5, None, None)}
    found = TeacherComparison(
        final="end",
        goals=Goals(1, 1, 1, 0, 0.5),
        total_steps=100,
        keep_going=True,
        teachers=teachers,
    )
    times = found.scores("censored_time_to_threshold")
    assert (times["b"].value, times["b"].gain, times["c"].value) == (
        -70,
        50,
        pytest.approx(-205 / 3),
    )
    assert times["b"].gain_interval == pytest.approx((45.03, 54.97), abs=0.01)
    assert found.per_trial("regret")["a"] == pytest.approx([-0.55, -0.5, -0.45])
    assert (found.median_steps("a"), found.median_steps("c")) == (20, np.inf)
    assert "In time to threshold, a is better than b; it cannot be told from c." in found.verdict
    assert "In regret, a is worse than b" in found.verdict


@pytest.mark.slow
def test_workers_change_no_result():
    one, two = (jaxcur.train(ladder(), "auto,uniform", trials=2, workers=n) for n in (1, 2))
    assert repr(one) == repr(two) and one.per_trial("final_return")["auto"].tolist() == [1, 1]
    np.testing.assert_equal(one.history.sums, two.history.sums)


@pytest.mark.slow
def test_the_command_on_a_file_of_several_tasks(command, small_file, tmp_path):
    pytest.importorskip("tensorboard")
    from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

    flags = "--teacher=auto, none", "--trials=2", "--keep-going", "--total_steps=4000", "--json"
    for _ in range(2):
        status, output, _ = command(
            "train", small_file, *flags, f"--out={tmp_path / 'o'}", "--tensorboard"
        )
    record = json.loads(output)
    assert status == 0 and record["teachers"]["none"]["steps"] == [4000, 4000]
    assert {"solved_at", "evaluation_steps", "final_return"} < record["teachers"]["auto"].keys()
    assert list(record["comparison"]) == ["censored_time_to_threshold", "regret", "max_return"]
    assert (tmp_path / "o" / "report.html").read_text().count("<img") == 5
    agents = record["teachers"]["auto"]["agents"][0]
    assert agents["plain"]["steps"] + agents["taught"]["steps"] == 4000
    assert record["teachers"]["none"]["winner"] == ["plain", "plain"]
    assert jaxcur.load_policy(tmp_path / "o" / "policy.npz")
    events = EventAccumulator(str(tmp_path / "o" / "none-1")).Reload().Tensors("training/score")
    assert [event.step for event in events] == list(range(400, 4001, 400))
    raced = EventAccumulator(str(tmp_path / "o" / "auto-1")).Reload()
    lines = log_of(tmp_path / "o" / "auto-1", "training")
    taught = [line["steps"] for line in lines if line["agent"] == "taught"]
    assert [event.step for event in raced.Tensors("training/score/taught")] == taught


@pytest.mark.slow
def test_a_minigrid_id_gives_a_policy_for_faramas_environment(command, tmp_path, monkeypatch):
    import gymnasium

    monkeypatch.chdir(tmp_path)
    status, output, progress = command("train", "DoorKey-6x6")
    assert status == 0 and output.startswith("Solved DoorKey-6x6-v0") and "training on" in progress
    folder, returns = Path("runs/DoorKey-6x6-v0"), []
    assert "data:image/gif" in (folder / "report.html").read_text()
    policy = jaxcur.load_policy(folder / "policy.npz")
    env = gymnasium.make("MiniGrid-DoorKey-6x6-v0")
    for seed in range(5000, 5050):
        seen, over = env.reset(seed=seed)[0], []
        while not any(over):
            seen, reward, *over, _ = env.step(policy(seen))
        returns.append(reward)
    assert np.mean(returns) > 0.75


@pytest.mark.slow
def test_the_command_goes_on_after_a_full_disk_and_a_kill(tmp_path):
    path = family_file(tmp_path, "mountaincar", "max_steps = 200", "goal = [-0.2, 0.2]")
    flags = "train", path, "--total_steps=3000000", "--threshold=-1.0e3", "--keep_going"
    whole, parts = tmp_path / "whole", tmp_path / "parts"
    assert python("-m", "jaxcur", *flags, f"--out={whole}").returncode == 0
    full = python(*capped(FSIZE=20_000), *flags, f"--out={parts}")
    assert full.returncode == 1 and "jaxcur: cannot write to" in full.stderr
    arguments = [sys.executable, "-m", "jaxcur", *map(str, flags), f"--out={parts}"]
    with subprocess.Popen(arguments, stderr=subprocess.DEVNULL) as process:
        while process.poll() is None and not (parts / "auto-0" / "checkpoint.npz").exists():
            time.sleep(0.05)
        process.send_signal(signal.SIGKILL)
    assert python(*arguments[1:]).returncode == 0
    assert_same_run(whole / "auto-0", parts / "auto-0")


@pytest.mark.slow
def test_a_search_takes_a_family_and_says_when_it_was_not_needed(tmp_path):
    setup = street({}, 20_000).replace(trials=2, max_length=1)
    options = {"baselines": "all", "held_out_trials": 8}
    for _ in range(2):
        with jaxcur.Evaluator(setup, store=tmp_path / "store") as evaluator:
            comparison = jaxcur.find_curriculum(evaluator, **options).baselines
    assert comparison.others["auto_teacher"].success_rate == 1 and evaluator.steps == 0
    assert "no search was needed" in comparison.verdict
    for asked, expected in [("all", False), ("auto_teacher", True)]:
        others = jaxcur.compare_curricula(small(), ["plain"], baselines=asked, trials=2).others
        assert bool(others.get("auto_teacher")) == expected


def test_each_trial_of_a_comparison_is_there_for_a_paper(tmp_path):
    taught = jaxcur.train(street({}, 960), "auto,none", trials=3, keep_going=True, out=tmp_path)
    searched = jaxcur.compare_curricula(small(), ["plain"], baselines="none", trials=3)
    for comparison in (taught, searched):
        values, steps, curves = comparison.trial_data()
        assert {x.shape for x in values["regret"].values()} == {(3, 1)} and steps[0] == 0
        assert [x.shape for x in curves.values()] == [(3, 1, len(steps))] * 2
        for name, own in curves.items():
            np.testing.assert_allclose(own.max(axis=2), values["max_return"][name], rtol=1e-6)
    assert values["regret"]["none"].mean() == pytest.approx(searched.others["none"].value)
    rows = (tmp_path / "values.csv").read_text().splitlines()
    assert (len(rows), rows[0]) == (
        7,
        "name,trial,censored_time_to_threshold,regret,max_return,final_return",
    )
    assert "\\toprule" in (tmp_path / "tables.tex").read_text()
    assert (tmp_path / "curves.pdf").read_bytes().startswith(b"%PDF")
