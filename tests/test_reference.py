"""Agreement with the paper's own program, where its task sets and measurements are at hand."""

import functools
import json

import numpy as np
import pytest

import jaxcur
from jaxcur.experiments.names import PAPER_SIZED
from jaxcur.learners.features import inputs_of
from jaxcur.learners.sarsa.tiles import normalized_inputs
from tests.helpers import REFERENCE, needs_reference, with_sarsa

pytestmark = needs_reference


@functools.cache
def reference(name):
    return jaxcur.load_experiment(REFERENCE / f"{name}.toml", trials=1000)


def test_every_transition_reward_and_variable_matches():
    tables = json.loads((REFERENCE / "transitions.json").read_text())
    tasks = [task for name in PAPER_SIZED for task in reference(name).tasks]
    assert {task.name for task in tasks} == set(tables)
    for task in tasks:
        theirs, ours = tables[task.name], task.transitions
        actions = [task.domain.actions.index(action) for action in theirs["actions"]]
        names = [variable.name for variable in inputs_of(task).values()]
        normalized = normalized_inputs(task, ours.observations)[
            :, [names.index(v) for v in theirs["variables"]]
        ]
        # Walking both tables from the start pairs up their states.
        paired, pending = {0: 0}, [0]
        while pending:
            state = pending.pop()
            mine = paired[state]
            assert theirs["states"][state][:2] == ours.states.position[mine].tolist()
            np.testing.assert_allclose(normalized[mine], theirs["normalized"][state], atol=1e-6)
            if theirs["terminal"][state]:
                continue
            assert theirs["reward"][state] == ours.reward[mine, actions].tolist()
            for after, action in zip(theirs["next"][state], actions, strict=True):
                assert bool(theirs["terminal"][after]) == ours.terminal[mine, action]
                pending += [] if after in paired else [after]
                assert (
                    paired.setdefault(after, ours.successor[mine, action])
                    == ours.successor[mine, action]
                )
        assert len(set(paired.values())) == len(paired) == len(ours)


@pytest.mark.parametrize("engine", ["auto", "direct"])
@pytest.mark.slow
def test_learning_matches_within_four_standard_errors(engine):
    for case in json.loads((REFERENCE / "learning.json").read_text()):
        experiment = with_sarsa(reference(case["experiment"]), engine=engine).replace(
            final=case["final"]
        )
        (result,) = jaxcur.Evaluator(experiment).evaluate([case["curriculum"]])
        for window in case["windows"]:
            means = result.returns[:, : window["first_episodes"]].mean(axis=1, dtype=float)
            error = np.hypot(means.std(ddof=1) / np.sqrt(len(means)), window["standard_error"])
            assert abs(means.mean() - window["mean_return"]) <= 4 * error, (case, window)
