"""A `Choice` with hundreds of branches."""

import tracemalloc
from pathlib import Path

import numpy as np
import pytest

import jaxcur
from jaxcur.storage.archive import within
from jaxcur.storage.teacher import set_state
from jaxcur.tasks.nesting import Nesting
from jaxcur.teachers import success_model
from jaxcur.teachers.teaching import Teaching


def branches(count, first=0, key="level"):
    return jaxcur.Choice({first + n: {key: [1, 2, 3]} for n in range(count)})


def teach(teacher, rounds):
    """Each branch is won up to a level of its own."""
    for _ in range(rounds):
        tasks = teacher.propose_arrays(256)
        teacher.update(tasks, tasks["level"] <= 1 + tasks["kind"] % 2, value_errors=tasks["level"])
    return tasks


def test_each_task_is_listed_once_and_in_order():
    inner = jaxcur.Choice({"x": {"n": range(2), "m": range(3)}, "y": {}}, weights=[1, 2])
    kinds = jaxcur.Choice({"a": {"inner": inner, "k": range(2)}, "b": {}, "c": {"n": range(4)}})
    family = jaxcur.Family({"first": range(2), "kind": kinds, "last": branches(2)})
    nesting, expected = Nesting(family.shape, family.parents), family.grid[family.exists]
    assert nesting.count == 2 * (7 * 2 + 1 + 4) * 6
    np.testing.assert_array_equal(nesting.places(), expected)
    np.testing.assert_array_equal(nesting.index(expected), np.arange(nesting.count))


@pytest.mark.parametrize("method", ["auto", "learnability", "bandit", "progress", "plr", "promote"])
def test_memory_is_linear_in_the_branches(method):
    def peak(count):
        tracemalloc.start()
        teacher = jaxcur.Teacher({"kind": branches(count)}, method)
        teach(teacher, 2)
        most = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        assert teacher.probabilities().shape == (3 * count,)
        return most, sum(array.nbytes for array in teacher.state().values())

    peak(20)  # It imports the method.
    assert (np.divide(peak(500), peak(50)) < 12).all()


def test_the_filter_by_branch_takes_the_step_of_the_whole_one(monkeypatch):
    def updated(most_dense):
        monkeypatch.setattr(success_model, "_MOST_DENSE", most_dense)
        model = success_model.SuccessModel(family)
        model.update(places, scores, np.ones(300))
        return model

    rng = np.random.default_rng(0)
    rows = {"row": jaxcur.Items(9, rng.random((9, 2))), "wind": jaxcur.Spread(0.0, 1.0)}
    kinds = jaxcur.Choice({n: {"level": range(3 + 2 * (n % 2))} for n in range(6)} | {6: rows})
    family = jaxcur.Family({"size": range(5), "kind": kinds})
    places, scores = Teaching(family, "uniform", seed=0).propose_places(300), rng.random(300)
    whole, by_branch = updated(1000), updated(0)
    assert by_branch.covariance.size < whole.covariance.size
    np.testing.assert_allclose(by_branch.logits(places), whole.logits(places), atol=1e-4)


@pytest.mark.parametrize("others", [{}, {"other": branches(60, 1000, "size")}], ids=["one", "two"])
def test_auto_learns_each_branchs_own_level(others):
    teacher = jaxcur.Teacher({"kind": branches(60), **others})
    teach(teacher, 20)
    tasks = [
        {"kind": n, "level": 2} | ({"other": 1000, "size": 1} if others else {}) for n in range(60)
    ]
    model = success_model.SuccessModel(teacher.family)
    set_state(model, within("method/model.", teacher.state()))
    chances, _ = model.predicted(teacher.family.places(tasks))
    assert chances[1::2].min() > chances[::2].max()


def test_a_saved_teacher_goes_on_exactly(tmp_path):
    teach(teacher := jaxcur.Teacher({"kind": branches(60)}), 2)
    teacher.save(tmp_path / "teacher.npz")
    loaded = jaxcur.Teacher.load(tmp_path / "teacher.npz")
    np.testing.assert_equal(teach(loaded, 3), teach(teacher, 3))


def test_a_teacher_of_format_2_goes_on_with_its_whole_covariance():
    """The release 2d3a8f8 saved it after `teach(teacher, 1)`, and proposed these in two more."""
    teacher = jaxcur.Teacher.load(Path(__file__).parents[1] / "released" / "many-branches-2.npz")
    tasks = teach(teacher, 2)
    assert tasks["kind"][:12].tolist() == [24, 17, 1, 7, 24, 0, 21, 22, 7, 20, 13, 17]
    assert tasks["level"][:12].tolist() == [2, 2, 2, 2, 2, 2, 2, 1, 2, 1, 2, 2]
