import re

import pytest

import jaxcur
from tests.helpers import ROOT, python

pytestmark = pytest.mark.slow

_WITH_TEACHERS = sorted((ROOT / "examples").glob("teach_*.py"))
# The example on reasoning-gym downloads a model, and has no final task.
TAUGHT = [path for path in _WITH_TEACHERS if "reasoning" not in path.name]
TRACKED = ROOT / "examples" / "track_wandb.py"
NETWORK = ROOT / "examples" / "minigrid_convolution.py"
PAPER = ROOT / "examples" / "paper_in_one_file.py"  # It has a file of tests to itself.
PHYSICS = ROOT / "examples" / "physics_tasks.py"
_TESTED_APART = {*_WITH_TEACHERS, TRACKED, NETWORK, PAPER, PHYSICS}
EXAMPLES = sorted(set((ROOT / "examples").glob("*.py")) - _TESTED_APART)


@pytest.mark.parametrize("path", EXAMPLES, ids=lambda path: path.stem)
def test_an_example_finds_a_curriculum_that_helps(path):
    assert len(path.read_text().splitlines()) < 100
    result = python(path, "--trials=3", *["--episodes=30"] * ("cartpole" in path.name))
    scores = re.findall(r"Held-out trials: (\S+), and (\S+) without", result.stdout)
    assert scores, result.stderr
    assert all(float(value) > float(baseline) for value, baseline in scores)


@pytest.mark.parametrize("path", sorted((ROOT / "examples").glob("*.toml")), ids=lambda p: p.stem)
def test_an_example_file_trains_and_its_sources_help(path):
    assert len(path.read_text().splitlines()) < 30
    experiment = jaxcur.load_experiment(path)
    if experiment.agent.kind == "sb3":
        pytest.importorskip("stable_baselines3")
    if experiment.has_variants:
        result = jaxcur.train(experiment, total_steps=1_000_000)
        assert result.first.solved_at and result.first.final_return >= experiment.goals.threshold
        return
    without, helped = jaxcur.Evaluator(experiment).values([(), experiment.sources], "regret")
    assert helped > without


def test_the_taught_agent_wins_where_a_dense_reward_misleads():
    result = python(PHYSICS, "gate")
    assert re.match(r"Solved gate .* The taught agent did best", result.stdout), result.stderr


@pytest.mark.parametrize("path", TAUGHT, ids=lambda path: path.stem)
def test_a_teacher_gets_an_example_to_its_final_task(path):
    if "sb3" in path.name:
        pytest.importorskip("stable_baselines3")
    assert len(path.read_text().splitlines()) < 125
    result = python(path)
    assert re.match(r"Solved after \d+ \w+\. After [1-9]", result.stdout), (
        result.stdout + result.stderr
    )


def test_the_convolution_learns_a_level_with_colours(monkeypatch):
    monkeypatch.syspath_prepend(NETWORK.parent)
    agent = {"network": f"{NETWORK.stem}:Network", "flatten": False, "colours": True}
    experiment = jaxcur.load_experiment("DoorKey-5x5").updated(agent=agent)
    assert jaxcur.train(experiment, total_steps=300_000).first.solved_at


def test_a_run_is_tracked_offline(tmp_path, monkeypatch):
    pytest.importorskip("wandb")
    monkeypatch.chdir(tmp_path)
    result = python(TRACKED)
    assert "Solved CartPole-v1" in result.stdout and "evaluation/return" in result.stderr
