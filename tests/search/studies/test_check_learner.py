import random

import numpy as np
import pytest

import jaxcur
from tests.helpers import ROOT
from tests.learners.test_adapters import TASKS, ByHand


class Noisy:
    def __init__(self, source="given"):
        self.source, self.calls = source, 0

    def start(self, task, rng):
        return 0

    def carry(self, agent, task):
        return agent

    def train(self, agent, task, rng, evaluation):
        self.calls += 1
        draws = {"given": rng.random, "numpy": np.random.random, "python": random.random}
        value = draws.get(self.source, lambda: self.calls)()
        return agent, jaxcur.Curve([value] * 4, [1] * 4, [value] if evaluation else None)


class InPlace(ByHand):
    def start(self, task, seeds):
        return np.zeros(())

    def carry(self, agents, task):
        agents += 1
        return agents

    def train(self, batch, *arguments):
        return [(np.array(a), curve) for a, curve in super().train(batch, *arguments)]


@pytest.mark.parametrize(
    ("learner", "message"),
    [
        (Noisy("numpy"), "draws from NumPy's global generator"),
        (Noisy("python"), "draws from Python's `random`"),
        (Noisy("self"), "memory of its own"),
        (InPlace(), "changes the agents it is given"),
        (object(), "needs a method 'start'"),
    ],
)
def test_the_usual_mistakes(learner, message):
    with pytest.raises(jaxcur.InputError, match=message):
        jaxcur.check_learner(learner, TASKS)


def test_a_file_names_a_learner_and_check_tries_it(tmp_path, command, monkeypatch):
    monkeypatch.syspath_prepend(ROOT)
    path, kind = tmp_path / "own.toml", f"{__name__}:Noisy"
    text = (
        f'domain = "tests.helpers:grid"\nfinal = "a"\n[agent]\nkind = "{kind}"\nsource = "given"\n'
    )
    path.write_text(text + '[[tasks]]\nname = "a"\nepisodes = 4\nrows = "AT"')
    assert command("check", path)[0] == 0 == command("evaluate", path, "--workers=1")[0]
    for old, new, message in [
        ("given", "numpy", "global generator"),
        ("source", "sauce", "'sauce'"),
    ]:
        (tmp_path / "bad.toml").write_text(path.read_text().replace(old, new))
        status, _, errors = command("check", tmp_path / "bad.toml")
        assert status == 2 and message in errors
