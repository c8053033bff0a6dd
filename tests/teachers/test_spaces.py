"""Choices, spreads and items, in the user's own loop."""

import math
import tracemalloc
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import jaxcur
from jaxcur import Choice, Items, Spread
from jaxcur.teachers.auto import Auto
from jaxcur.teachers.scores import rates_with_the_same_spread
from jaxcur.teachers.teaching import Teaching
from tests.helpers import python

ROBOT = {
    "terrain": Choice(["flat", "slope", "stairs"], weights=[2, 1, 1]),
    "level": range(4),
    "friction": Spread(0.2, 2.0, start=1.0),
}
PUZZLES = {
    "puzzle": Choice(
        {
            "sums": {"size": [1, 2, 3], "noise": Spread(0.1, 10.0, log=True)},
            "words": {"size": [5, 9], "source": Choice({"a": {"row": Items(50)}, "b": {}})},
            "copy": {},
        }
    )
}
PROMPTS = {"row": Items(300, features=np.random.default_rng(0).normal(size=(300, 200)))}
SPACES = {"robot": ROBOT, "puzzles": PUZZLES, "prompts": PROMPTS}
METHODS = ["auto", "none", "uniform", "adr", "promote", "bandit", "learnability", "doraemon"]


def sigmoid(logits):
    return 1 / (1 + np.exp(-logits))


def rounds(teacher, count, chance, size=128):
    rng = np.random.default_rng(0)
    for _ in range(count):
        tasks = teacher.propose_arrays(size)
        teacher.update(tasks, rng.random(size) < chance(tasks))
    return teacher.propose_arrays(size)


def test_none_draws_from_the_target():
    teacher = jaxcur.Teacher(ROBOT | {"mass": Spread(0.1, 10.0, log=True)}, "none")
    tasks = teacher.propose_arrays(20_000)
    assert set(tasks["level"]) == {3}
    assert (tasks["terrain"] == "flat").mean() == pytest.approx(0.5, abs=0.02)
    quantiles = [0, 0.25, 0.5, 1]
    np.testing.assert_allclose(np.quantile(tasks["friction"], quantiles), [0.2, 0.65, 1.1, 2], 0.03)
    np.testing.assert_allclose(
        np.quantile(np.log10(tasks["mass"]), quantiles), [-1, -0.5, 0, 1], atol=0.03
    )
    probs, columns = teacher.probabilities(), teacher.family.columns()
    assert probs @ (columns["terrain"] == "flat") == pytest.approx(0.5)
    assert probs @ columns["friction"] == pytest.approx(1.1)


def test_a_choice_brings_its_own_axes():
    teacher = jaxcur.Teacher(PUZZLES, "uniform")
    tasks = teacher.propose(120)
    assert {tuple(task) for task in tasks} == {
        ("puzzle",),
        ("puzzle", "size", "noise"),
        ("puzzle", "size", "source"),
        ("puzzle", "size", "source", "row"),
    }
    assert {task["size"] for task in tasks if task["puzzle"] == "words"} == {5, 9}
    teacher.update(tasks, [task["puzzle"] != "words" for task in tasks])
    status = teacher.status()
    assert status.worst["puzzle"] == "words" and status.scores["sums.size"]["3"] == 1
    with pytest.raises(jaxcur.InputError, match=r"size = 9 is not in \[1, 2, 3\]"):
        teacher.update({"puzzle": "sums", "size": 9, "noise": 1}, 1)
    with pytest.raises(jaxcur.InputError, match="unknown axis 'size'"):
        teacher.update({"puzzle": "copy", "size": 1}, 1)


@pytest.mark.parametrize("space", SPACES)
@pytest.mark.parametrize("method", METHODS)
def test_each_method_is_told_either_form_and_goes_on_after_saving(space, method, tmp_path):
    if method == "doraemon" and space != "robot":
        with pytest.raises(jaxcur.InputError, match="needs Spreads"):
            jaxcur.Teacher(SPACES[space], method)
        return
    teacher = jaxcur.Teacher(SPACES[space], method)
    rounds(teacher, 2, lambda tasks: 0.7)
    teacher.update(teacher.propose(5), np.ones(5))
    teacher.save(tmp_path / "teacher")
    loaded = jaxcur.Teacher.load(tmp_path / "teacher")
    for each in (teacher, loaded):
        rounds(each, 1, lambda tasks: 0.5)
    assert loaded.propose(40) == teacher.propose(40)
    assert str(loaded.status()) == str(teacher.status()) and loaded.episodes == 389


@pytest.mark.parametrize("space", SPACES)
def test_both_forms_of_a_task_have_one_place_also_after_float32(space):
    family = jaxcur.Family(SPACES[space])
    places = Teaching(family, "uniform", seed=0).propose_places(200)
    arrays = {k: np.float32(x) if x.dtype == float else x for k, x in family.arrays(places).items()}
    np.testing.assert_allclose(family.places(family.tasks(places)), places, atol=1e-9)
    np.testing.assert_allclose(family.places_of_arrays(arrays), places, atol=1e-5)


@pytest.mark.parametrize("method", ["auto", "none", "bandit", "learnability"])
def test_no_item_comes_twice_in_a_call(method):
    teacher = jaxcur.Teacher({"row": Items(40)}, method)
    for count in (3, 40, 7, 39, 16):
        tasks = teacher.propose(count)
        assert len({task["row"] for task in tasks}) == count
        teacher.update(tasks, [0.5 * (task["row"] == 0) for task in tasks])
    assert len(teacher.propose(100)) == 100


def test_a_group_teaches_through_its_spread():
    groups = np.array([[0.5] * 8, [0, 1] * 4, [1] + [0] * 7, [0.2] * 8])
    np.testing.assert_allclose(rates_with_the_same_spread(groups), [1, 0.5, 0.125, 0], atol=1e-7)
    teacher = jaxcur.Teacher({"kind": Choice(["even", "mixed"])})
    for _ in range(5):
        teacher.update({"kind": ["even", "mixed"]}, groups[:2])
        teacher.propose()
    assert teacher.probabilities()[1] > 0.9
    assert teacher.status().scores["kind"] == {"even": 0.5, "mixed": 0.5}


@pytest.mark.parametrize(("features", "least"), [(False, 0.2), (True, 0.6)])
def test_auto_finds_the_items_that_are_won_half_the_time(features, least):
    rng = np.random.default_rng(0)
    hardness = rng.uniform(-12, 12, 5000)  # One in twelve is within 1 of an even chance.
    teacher = jaxcur.Teacher({"row": Items(5000, hardness if features else None)})
    shares = []
    for _ in range(40):
        rows = (tasks := teacher.propose_arrays(64))["row"]
        teacher.update(tasks, rng.random((64, 8)) < sigmoid(-hardness[rows, None]))
        shares.append((abs(hardness[rows]) < 1).mean())
    assert np.mean(shares[-10:]) > least


def test_auto_gives_each_kind_its_own_level_in_any_order():
    for kinds in ([1, 4, 8], [8, 1, 4]):
        teacher = jaxcur.Teacher({"skill": Choice(kinds), "level": range(10)})
        tasks = rounds(teacher, 12, lambda t: sigmoid(2.0 * (t["skill"] - t["level"])), 512)
        assert [np.median(tasks["level"][tasks["skill"] == k]) for k in (1, 4, 8)] == [1, 4, 8]


def test_auto_follows_the_scores_against_the_order_on_many_axes():
    def chance(tasks):
        return sigmoid(2.0 * tasks["backwards"] - 8)

    axes = {f"idle{index}": range(6) for index in range(31)} | {"backwards": range(6)}
    assert np.median(rounds(jaxcur.Teacher(axes), 20, chance)["backwards"]) >= 4


@pytest.mark.parametrize("method", ["auto", "adr", "doraemon"])
def test_a_spread_widens_only_on_the_side_that_is_won(method):
    def chance(tasks):
        return (tasks["x"] < 0.3) * (tasks["y"] < 0.3) * (tasks["z"] < 0.3)

    teacher = jaxcur.Teacher({name: Spread(-1.0, 1.0) for name in "xyz"}, method)
    assert np.median(abs(teacher.propose_arrays(200)["x"])) < 0.4  # The target's is 0.5.
    tasks = rounds(teacher, 40, chance, 256)
    assert tasks["x"].min() < -0.8 and chance(tasks).mean() > 0.4  # The target's is 0.27.
    assert not teacher.status().is_won and float(teacher.status().worst["x"]) > 0.3


def test_wins_near_the_start_are_not_a_won_target():
    teacher = jaxcur.Teacher({"x": Spread(-1.0, 1.0)})
    teacher.update({"x": np.zeros(500)}, np.ones(500))
    assert not teacher.status().is_won
    teacher.update({"x": np.linspace(-1, 1, 500)}, np.ones(500))
    assert teacher.status().is_won


def test_promote_moves_each_environment_on_its_own_terrain():
    teacher = jaxcur.Teacher({"terrain": Choice(["flat", "stairs"]), "level": range(9)}, "promote")
    teacher.update({"terrain": ["stairs", "flat"] * 8, "level": [3, 3, 0, 0] * 4}, [1, 0, 0, 1] * 4)
    tasks = teacher.propose_arrays(16)
    assert tasks["terrain"].tolist() == ["stairs", "flat"] * 8
    assert tasks["level"].tolist() == [4, 2, 0, 1] * 4


def test_the_bandit_forgets_half_and_prefers_an_even_chance():
    teacher = jaxcur.Teacher({"row": Items(3)}, "bandit")
    for _ in range(2):
        teacher.update({"row": np.arange(3)}, np.arange(8) < np.array([[0], [4], [8]]))
        teacher.propose()
    assert teacher.state()["method/counts"].tolist() == [[0, 6, 12], [12, 6, 0]]
    assert teacher.probabilities()[1] > 0.95


def test_a_compiled_loop_takes_its_tasks_as_arrays():
    teacher = jaxcur.Teacher({f"p{index}": jaxcur.Range(0.0, 1.0) for index in range(12)})
    with pytest.raises(jaxcur.InputError, match="propose_arrays"):
        teacher.probabilities()
    play = jax.jit(lambda tasks: (tasks, jnp.ones_like(tasks["p0"])))
    for _ in range(10):
        teacher.update(*play(teacher.propose_arrays(256)))
    assert teacher.status().is_won
    assert np.mean([task == teacher.family.final for task in teacher.propose(500)]) > 0.7


def test_cpu_tensors_serve_as_arrays():
    torch = pytest.importorskip("torch")
    teacher = jaxcur.Teacher({"level": range(4), "friction": Spread(0.2, 2.0)})
    tasks = {key: torch.as_tensor(x).float() for key, x in teacher.propose_arrays(9).items()}
    teacher.update(tasks, torch.ones(9, 2, requires_grad=True), steps=torch.arange(9))
    assert (teacher.episodes, teacher.history.steps) == (18, 72)


def test_a_million_items_take_a_few_numbers_each():
    tracemalloc.start()
    rounds(teacher := jaxcur.Teacher({"row": Items(10**6)}), 2, lambda tasks: 0.5)
    held, _ = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert held < 20 * 10**6 and teacher.status().episodes == 256


@pytest.mark.slow
@pytest.mark.parametrize("space", SPACES)
def test_the_report_shows_any_space(space, tmp_path):
    rounds(teacher := jaxcur.Teacher(SPACES[space]), 2, lambda tasks: 0.5)
    page = teacher.report(tmp_path).read_text()
    assert page.count("<img") >= 3 and ("The worst values are" in page) == (space != "prompts")


def test_a_curriculum_env_takes_spreads_and_choices():
    gymnasium = pytest.importorskip("gymnasium")

    def make(kind, g=10.0):
        return gymnasium.make("Pendulum-v1", g=g, max_episode_steps=2)

    teacher = jaxcur.Teacher({"kind": Choice({"earth": {}, "other": {"g": Spread(1.0, 5.0)}})})
    env, seen = jaxcur.CurriculumEnv(make, teacher), set()
    for _ in range(20):
        env.reset()
        seen.add(env.env.unwrapped.g)
        assert env.env.unwrapped.g == env.task.get("g", 10)
        while not env.step(np.zeros(1, np.float32))[3]:
            pass
    assert 10 in seen and len(seen) > 3 and teacher.episodes == 20


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: Spread(2, 1), "low < high"),
        (lambda: Spread(0, 1, log=True), "0 < low"),
        (lambda: Spread(0, 1, start=2), "within"),
        (lambda: Spread(0, math.inf), "finite"),
        (lambda: Choice([]), "no values"),
        (lambda: Choice("abc"), "a list or a dictionary"),
        (lambda: Choice([1, 2], [1]), "2 weights"),
        (lambda: Choice({"a": [1, 2]}), "a: a family needs a dictionary"),
        (lambda: Items(0), "1 or more"),
        (lambda: Items(10**9), "over the limit"),
        (lambda: Items(3, np.zeros((2, 4))), r"\[3, any\]"),
        (lambda: Items(1, [[math.nan]]), "NaN"),
        (lambda: jaxcur.Family({"n": [1], "k": Choice({"a": {"n": [2]}})}), "have already"),
        (lambda: jaxcur.Teacher(ROBOT, "currot"), "target has many"),
        (lambda: jaxcur.Teacher(PROMPTS).update({"row": np.array([1, 300])}, [1, 1]), "300"),
        (
            lambda: jaxcur.Teacher(PROMPTS).update({"row": [1, 2]}, [[1], [1, [0, 1]]]),
            "list of numbers",
        ),
        (lambda: jaxcur.Teacher(ROBOT).update({"terrain": ["flat"], "level": [1, 2]}, 1), "length"),
    ],
)
def test_bad_input_is_named(make, message):
    with pytest.raises(jaxcur.InputError, match=message):
        make()


def test_a_teacher_needs_only_numpy():
    assert python(Path(__file__).with_name("numpy_alone.py")).stderr == ""


def test_a_subclass_of_auto_with_other_settings_is_saved(tmp_path):
    class Patient(Auto):
        final_share = 0.1

    rounds(teacher := jaxcur.Teacher(ROBOT | PROMPTS, Patient), 2, lambda tasks: 0.5)
    teacher.save(tmp_path / "teacher")
    assert jaxcur.Teacher.load(tmp_path / "teacher", Patient).propose(30) == teacher.propose(30)


def test_auto_keeps_spreads_wide_where_all_tasks_score_alike():
    teacher = jaxcur.Teacher({f"p{index}": Spread(-1.0, 1.0) for index in range(12)})
    tasks = rounds(teacher, 30, lambda tasks: 0.2, 256)
    # Of 9 points. Tilted as far as it can be, it would reach about 6 in so many tasks.
    assert np.mean([len(set(np.rint(4 * own[:30]))) for own in tasks.values()]) > 7


@pytest.mark.parametrize(
    ("last", "message"),
    [
        ({"gap": True, "row": 3}, "gap = True"),
        ({"gap": 1.5, "row": 3}, "gap = 1.5"),
        ({"gap": 0.5, "row": True}, "row = True"),
        ({"gap": 0.5, "row": 2.5}, "row = 2.5"),
        ({"gap": 0.5, "row": 10**30}, "row = 1000"),
        ({"gap": 0.5, "rows": 3}, "rows"),
    ],
)
def test_one_wrong_task_among_many_is_named(last, message):
    teacher = jaxcur.Teacher({"gap": jaxcur.Range(0, 1), "row": jaxcur.Items(9)})
    with pytest.raises(jaxcur.InputError, match=message):
        teacher.update([{"gap": 0.5, "row": 3}] * 99 + [last], [1] * 100)


def test_a_history_has_the_same_sums_from_one_large_batch_as_from_small_ones():
    axes = {"mass": jaxcur.Spread(1, 2), "level": [1, 2, 3]}
    whole, parts = jaxcur.Teacher(axes, "uniform"), jaxcur.Teacher(axes, "uniform")
    tasks, rng = whole.propose(1500), np.random.default_rng(0)
    scores, steps = rng.integers(2, size=1500), rng.integers(1, 30, size=1500)
    whole.update(tasks, scores, steps=steps)
    for first in range(0, 1500, 300):
        part = slice(first, first + 300)
        parts.update(tasks[part], scores[part], steps=steps[part])
    np.testing.assert_array_equal(whole.history.sums, parts.history.sums)
    in_target = np.array([task["level"] == 3 for task in tasks])
    expected = [in_target.sum(), scores[in_target].sum()]
    np.testing.assert_array_equal(whole.history.in_target[:, whole.history.final_row], expected)
