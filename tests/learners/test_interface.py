"""What a new learner has to write, and what a user sees of the built-in ones."""

import pydoc
import re

import numpy as np
import pytest

import jaxcur
from jaxcur.learners.interface import BaseLearner, check_in_rollouts
from jaxcur.learners.session import AdvanceResult, Session


class CountingSession(Session):
    """An agent is the number of steps that it has taken in all stages, and that is its return."""

    def __init__(self, start):
        super().__init__(start)
        untrained = [0] * len(start.seeds)
        self.earlier = np.concatenate([p.agents if p else untrained for p in start.parents])
        self.agents = self.earlier

    def advance(self, steps, episodes, tasks):
        self.agents = self.earlier + steps
        return AdvanceResult(steps, np.zeros_like(steps))

    def evaluate(self, task, agents, seeds, episodes):
        return self.agents[agents].astype(float)

    def finish(self):
        return self._one_batch(self.agents.tolist(), np.zeros(len(self.agents), bool))


class Counting(BaseLearner):
    def check_plan(self, plan):
        check_in_rollouts(plan, "Counting", self.rollout_steps)

    def session(self, start):
        return CountingSession(start)


def counting(**length):
    tasks = [jaxcur.Task(name, None, **length) for name in "az"]
    return jaxcur.Experiment(
        tasks, "z", trials=2, learner=Counting(), metrics={"evaluate_steps": 50}
    )


def test_two_methods_make_a_learner():
    (result,) = jaxcur.Evaluator(counting(steps=100), workers=1).evaluate([["a"]])
    assert result.returns.tolist() == [[100, 150, 200]] * 2


def test_a_learner_of_steps_refuses_a_whole_stage():
    with pytest.raises(jaxcur.InputError, match="Counting trains for a number of steps"):
        jaxcur.Evaluator(counting(episodes=10), workers=1).evaluate([["a"]])


@pytest.mark.parametrize(
    ("name", "members"),
    [
        ("Sarsa", {"start", "carry", "train", "remembered", "action_values"}),
        ("PPO", set()),
        ("JaxLearner", {"start", "carry", "train"}),
        ("PythonLearner", {"start", "carry", "train"}),
    ],
)
def test_help_lists_only_what_a_user_calls(name, members):
    text = pydoc.plaintext.docclass(getattr(jaxcur, name))
    assert set(re.findall(r"^ \|  ([a-z]\w*)(?:\(self| = |$)", text, re.MULTILINE)) == members
