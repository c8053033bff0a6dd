"""A store trains again what a suite's adapter or an edited model got wrong, and nothing else."""

import pytest

import jaxcur
from jaxcur.storage.migrations import corrections

pytestmark = pytest.mark.slow
PENDULUM = "InvertedPendulum-v5"


@pytest.mark.parametrize(
    ("library", "suite", "name", "keys", "marks"),
    [
        ("brax", "Brax", "hopper", {"gravity": 3.0}, []),
        ("brax", "Brax", "hopper", {"mass_scale": 2.0}, ["scaled model"]),
        ("jumanji", "Jumanji", "MultiCVRP-v0", {}, ["masks"]),
        ("xminigrid", "XLand", "MiniGrid-Empty-5x5", {}, []),
        ("xminigrid", "XLand", "MiniGrid-MemoryS8", {}, ["success"]),
        ("mujoco", "Gymnasium", PENDULUM, {"attributes": {"model.body_mass[1]": 3.0}}, []),
        (
            "mujoco",
            "Gymnasium",
            PENDULUM,
            {"attributes": {"model.body_ipos[2, 2]": 0.1}},
            ["edited model"],
        ),
        (
            "mujoco",
            "Gymnasium",
            PENDULUM,
            {"attributes": {"data.model.body_mass[1]": 3.0}},
            ["edited model"],
        ),
    ],
)
def test_only_affected_tasks_are_marked(library, suite, name, keys, marks):
    pytest.importorskip(library)
    task = jaxcur.Task("t", getattr(jaxcur, suite).create(name, **keys), steps=1024)
    assert list(corrections.of_task(task)) == marks
