"""The log names what was really trained on."""

import collections

import numpy as np
import pytest

import jaxcur
from jaxcur.tasks.buffer import Listing, Parameter
from jaxcur.training.trainee import episodes_by_task

GRAVITY, MASS = jaxcur.Range(1.0, 9.0), jaxcur.Spread(0.0, 8.0)


def counts(axes, places):
    """The first axis is listed, and the others are numbers at `reset`."""
    family = jaxcur.Family({"size": [5, 8], **axes})
    listed = tuple((size, *[0] * len(axes)) for size in range(2))
    listing = Listing(family, listed, tuple(Parameter(1 + n) for n in range(len(axes))))
    tasks = listing.task_values(np.array(places, float))
    return episodes_by_task(listing, ["size=5", "final"], "final", tasks)


def test_only_the_final_tasks_own_episodes_have_its_name():
    assert counts({"g": GRAVITY}, [[1, 8], [1, 7.9], [1, 0], [1, 0.5], [0, 8], [0, 2.5]]) == {
        "final": 1,
        "g=8 to 9": 1,
        "g=1 to 2": 2,
        "size=5": 1,
        "size=5 g=3 to 4": 1,
    }
    assert counts({"m": MASS}, [[1, 8], [1, 7.5]]) == {"m=7 to 8": 2}


def test_many_ranges_give_few_names():
    places = [[1, 8, 1, 2], [1, 8, 3, 4], [1, 7, 1, 2], [0, 3, 1, 2]]
    assert counts({"g": GRAVITY, "m": MASS, "n": MASS}, places) == {
        "varied final": 2,
        "easier final": 1,
        "easier size=5": 1,
    }


@pytest.mark.slow
def test_the_log_agrees_with_the_episodes(no_report):
    def success(episode):
        gravities.append(episode.task["attributes.gravity"])
        return 0

    pytest.importorskip("gymnasium")
    gravities, lines, pole = [], [], jaxcur.Gymnasium.create("CartPole-v1")
    task = jaxcur.Task("final", pole, easier={"attributes.gravity": {"from": 1.8, "to": 9.8}})
    experiment = jaxcur.Experiment(
        [task], "final", total_steps=16_384, agent={"kind": "ppo"}, metrics={"success": success}
    )
    jaxcur.train(experiment, "uniform", on_log=lines.append, workers=1)
    logged = sum((collections.Counter(x.get("tasks", {})) for x in lines), collections.Counter())
    assert logged["final"] == gravities.count(9.8) > 0
    assert logged["attributes.gravity=1.8 to 2.8"] == sum(g < 2.8 for g in gravities) > 0


@pytest.mark.slow
def test_a_choice_of_many_branches_is_trained_on(no_report):
    """Its 32 tasks are over a million combinations of all axes."""

    def make(kind="k0", gravity=9.8):
        return jaxcur.Gymnasium.create("CartPole-v1", attributes={"gravity": gravity})

    pytest.importorskip("gymnasium")
    kinds, lines = {f"k{n}": {"gravity": [1.0 + n, 20.0 + n]} for n in range(16)}, []
    task = jaxcur.Task("final", make(), make=make, vary={"kind": kinds})
    experiment = jaxcur.Experiment([task], "final", total_steps=8192, agent={"kind": "ppo"})
    jaxcur.train(experiment, "learnability", on_log=lines.append, workers=1)
    assert {name for line in lines for name in line.get("tasks", ())} == {
        f"kind={kind} gravity={gravity:g}" for kind in kinds for gravity in kinds[kind]["gravity"]
    }
