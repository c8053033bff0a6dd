"""A robot gets thousands of environments on a card, and its folder keeps them anywhere."""

import dataclasses
import json

import pytest

import jaxcur
from jaxcur.training import resolved_settings
from jaxcur.training.resolved_settings import starting_from, with_settings
from jaxcur.training.settings import LoopSettings

pytestmark = pytest.mark.usefixtures("no_report")


class Robot(jaxcur.Gymnax):
    def declared_spec(self):
        return dataclasses.replace(super().declared_spec(), costly_steps=True)


def robot(steps, kind=Robot, **agent):
    task = jaxcur.Task("robot", kind.create("Pendulum-v1"), steps=steps, max_steps=5)
    return jaxcur.Experiment([task], "robot", agent={"kind": "ppo"} | agent, total_steps=steps)


def test_only_a_robot_with_a_large_budget_and_no_sizes_of_its_own_gets_them(monkeypatch):
    assert not resolved_settings.defaults_for(robot(10**7))
    monkeypatch.setattr(resolved_settings, "is_accelerator", lambda: True)
    assert resolved_settings.defaults_for(robot(10**7))["agent.envs"] == 2048
    for other in robot(10**6), robot(10**7, jaxcur.Gymnax), robot(10**7, horizon=32):
        assert not resolved_settings.defaults_for(other)


def test_a_robot_has_a_larger_network_there_unless_one_is_given(monkeypatch, tmp_path):
    def hidden(experiment):
        sized, _ = with_settings(
            experiment, LoopSettings(), resolved_settings.defaults_for(experiment)
        )
        assert sized.base_learner.settings.envs == 2048
        return sized.base_learner.algorithm.network.hidden

    jaxcur.train(robot(1024, hidden=[8]), "none", out=tmp_path)
    monkeypatch.setattr(resolved_settings, "is_accelerator", lambda: True)
    assert hidden(robot(10**7)) == (128, 128)
    assert hidden(robot(10**7, hidden=[64, 64])) == (64, 64)
    assert hidden(starting_from(robot(10**7), tmp_path)[0]) == (8,)


@pytest.mark.slow
def test_a_run_from_a_card_goes_on_without_one(monkeypatch, tmp_path):
    with monkeypatch.context() as patch:
        patch.setattr(resolved_settings, "is_accelerator", lambda: True)
        patch.setattr(resolved_settings, "_FEWEST_UPDATES", 1)
        assert jaxcur.train(robot(40_000), "none", out=tmp_path).first.steps == 32_768
    assert jaxcur.train(robot(70_000), "none", out=tmp_path).first.steps == 65_536
    assert '"agent.envs": 2048' in json.dumps(json.loads((tmp_path / "training.json").read_text()))
