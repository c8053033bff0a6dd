"""The teacher in a user's own loop, and its methods."""

import copy
import json
import math
import pickle
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import jaxcur
from jaxcur.teachers.adr import Adr
from jaxcur.teachers.names import METHODS
from jaxcur.teachers.scores import DefaultScores
from tests.helpers import python

AXES = {"length": [2, 4, 8, 16], "wind": jaxcur.Range(0.0, 0.5)}
LINE = {"n": range(5)}


def rounds(teacher, count, size=7):
    """Short and calm tasks are won. Returns all that was proposed."""
    proposed = []
    for _ in range(count):
        proposed += (tasks := teacher.propose(size))
        teacher.update(
            tasks,
            [task["length"] * task["wind"] < 1 for task in tasks],
            steps=[3] * size,
            value_errors=[task["wind"] for task in tasks],
        )
    return proposed


def told(method, scores_by_task):
    teacher = jaxcur.Teacher(LINE, method)
    for n, scores in scores_by_task.items():
        teacher.update([{"n": n}] * len(scores), scores)
        teacher.probabilities()
    return teacher


def test_a_family_and_its_ranges():
    family = jaxcur.Family(AXES)
    assert (family.easiest, family.final) == ({"length": 2, "wind": 0}, {"length": 16, "wind": 0.5})
    winds = [task["wind"] for task in jaxcur.Teacher(family, "uniform").propose(500)]
    assert (min(winds), max(winds)) == (0, 0.5) and len(set(winds)) > 300
    assert jaxcur.Teacher(family, "none").propose(2) == [family.final] * 2


@pytest.mark.parametrize(
    ("axes", "message"),
    [
        ({}, "one or more"),
        ({"a": []}, "no values"),
        ({"a": "abc"}, "a list"),
        ({"a": [1, 1]}, "twice"),
    ],
)
def test_a_bad_family(axes, message):
    with pytest.raises(jaxcur.InputError, match=message):
        jaxcur.Family(axes)


def test_a_large_batch_is_read_and_refused_as_single_tasks_are():
    teacher = jaxcur.Teacher(AXES | {"walls": [(1, 2), (3, 4)]}, "uniform")
    family, tasks = teacher.family, teacher.propose(300)
    for given in (tasks, json.loads(json.dumps(tasks))):
        np.testing.assert_array_equal(family.places(given), list(map(family.place, tasks)))
    for bad in ({"length": 3}, {"wind": 0.6}, {"colour": 1}):
        with pytest.raises(jaxcur.InputError, match="unknown"):
            teacher.update([*tasks, tasks[0] | bad], np.ones(301))
    teacher.update(tasks, np.ones(300), steps=np.full(300, 2))
    assert (teacher.history.episodes, teacher.history.steps) == (300, 600)


def test_a_huge_family_is_listed_only_by_a_teacher_that_needs_it():
    axes = {f"x{i}": jaxcur.Range(0, 1) for i in range(20)}
    for method in ("auto", "adr", "uniform", "none"):
        teacher = jaxcur.Teacher(axes, method)
        teacher.update(teacher.propose(40), np.ones(40))
        assert teacher.status().episodes == 40
    with pytest.raises(jaxcur.InputError, match="over the limit"):
        jaxcur.Teacher(axes, "learnability")


def test_learnability_prefers_what_is_won_half_the_time():
    probs = told("learnability", {0: [1] * 400, 1: [0, 1] * 200, 2: [0] * 400}).probabilities()
    np.testing.assert_allclose(probs, np.array([1, 26, 1, 26, 26]) / 80, atol=0.002)


def test_progress_prefers_a_change_up_or_down():
    teacher = told("progress", {0: [1] * 400, 1: [0] * 400, 2: [1] * 400, 3: [0] * 400})
    teacher.update([{"n": 2}, {"n": 3}] * 20, [0, 1] * 20)
    probs = teacher.probabilities()
    np.testing.assert_allclose(probs, [0.04, 0.04, 0.44, 0.44, 0.04], atol=0.01)


def test_adr_moves_each_edge_out_and_in_by_its_own_scores():
    adr, ones = Adr(jaxcur.Family({"a": range(4), "b": range(4)})), np.ones(16)
    adr.update(np.zeros((16, 2)), ones, ones)
    assert adr.edges.tolist() == [1, 1]
    adr.update(np.repeat([[1, 0], [0, 1]], 16, axis=0), np.repeat([1, 0], 16), np.ones(32))
    assert adr.edges.tolist() == [2, 0]
    places = adr.propose(6000, np.random.default_rng(0))
    np.testing.assert_allclose(np.bincount(places[:, 0]) / 6000, [0.25, 0.25, 0.5], atol=0.02)
    assert not places[:, 1].any()


def test_auto_draws_a_task_with_episodes_16_times_as_long_an_eighth_as_often():
    def probabilities(steps):
        teacher = jaxcur.Teacher(LINE)
        teacher.update([{"n": n} for n in range(4)], [0.5] * 4, steps=steps)
        return teacher.probabilities()

    ratios = probabilities([10, 160, 10, 10]) / probabilities([10] * 4)
    np.testing.assert_allclose(
        ratios / ratios[0], np.array([8, 1, 8, 8, 1]) / 8, 1e-6
    )  # The last is untried.


def test_auto_climbs_a_ladder_sooner_than_uniform():
    def episodes_to_climb(method):
        teacher, skill, count = jaxcur.Teacher({"n": range(40)}, method), 0.0, 0
        rng = np.random.default_rng(0)
        while skill < 39:  # Only tasks near the skill teach anything.
            tasks, count = teacher.propose(16), count + 16
            gaps = np.array([task["n"] for task in tasks]) - skill
            teacher.update(tasks, rng.random(16) < np.clip(1 - gaps / 2, 0, 1))
            skill += 0.02 * ((gaps > -1) & (gaps < 2)).sum()
        return count

    assert 2 * episodes_to_climb("auto") < episodes_to_climb("uniform")


@pytest.mark.parametrize("method", METHODS)
def test_a_saved_or_copied_teacher_goes_on_exactly(method, tmp_path):
    teacher = jaxcur.Teacher(AXES, method, seed=3)
    rounds(teacher, 31)
    teacher.save(tmp_path / "teacher")
    others = (
        jaxcur.Teacher.load(tmp_path / "teacher"),
        pickle.loads(pickle.dumps(teacher)),
        copy.deepcopy(teacher),
    )
    teacher.status()  # Looking changes nothing.
    expected = rounds(teacher, 60)
    for other in others:
        assert rounds(other, 60) == expected
        assert str(other.status()) == str(teacher.status())
    assert all(
        x.dtype != object for x in np.load(tmp_path / "teacher", allow_pickle=False).values()
    )


def test_a_teacher_of_format_1_goes_on():
    teacher = jaxcur.Teacher.load(Path(__file__).with_name("teacher-format-1.npz"))
    assert (teacher.name, teacher.status().episodes, teacher.family.shape) == ("auto", 217, (4, 9))
    assert teacher.propose(2) == json.loads(
        Path(__file__).with_name("teacher-format-1.json").read_text()
    )


def test_any_damage_to_a_file_is_refused_or_harmless(tmp_path):
    teacher, path = jaxcur.Teacher(AXES), tmp_path / "teacher"
    rounds(teacher, 5)
    teacher.save(path)
    data, expected, refused = path.read_bytes(), teacher.propose(40), 0
    for place in np.random.default_rng(0).integers(len(data), size=60):
        path.write_bytes(data[:place] + bytes([data[place] ^ 4]) + data[place + 1 :])
        try:
            assert jaxcur.Teacher.load(path).propose(40) == expected
        except jaxcur.InputError:
            refused += 1
    assert refused > 30
    with pytest.raises(jaxcur.InputError, match="cannot be read"):
        jaxcur.Teacher.load(tmp_path / "absent")


@pytest.mark.parametrize(
    ("task", "score", "message"),
    [
        ({"n": 1}, 1.5, "from 0 to 1"),
        ({"n": 1}, math.inf, "from 0 to 1"),
        ({"n": 1}, "1", "should be numbers"),
        ({"n": 9}, 1, "unknown task"),
        ({"m": 1}, 1, "unknown axis"),
        (3, 1, "a task is a dictionary"),
    ],
)
def test_a_bad_result_changes_nothing(task, score, message):
    teacher = jaxcur.Teacher(LINE)
    with pytest.raises(jaxcur.InputError, match=message):
        teacher.update([{"n": 0}] * 20 + [task], [1] * 20 + [score])
    np.testing.assert_equal(teacher.state(), jaxcur.Teacher(LINE).state())


def test_results_may_come_late_through_json_or_never():
    teacher = jaxcur.Teacher({"size": [(1, 2), (3, 4)], "wind": jaxcur.Range(0.0, 0.3)})
    tasks = json.loads(json.dumps(teacher.propose(50)))
    teacher.update(tasks[:10:-1], jnp.ones(39))
    teacher.update(tasks[0] | {"wind": np.float32(0.3)}, True)
    assert teacher.status().episodes == 40


@pytest.mark.parametrize(
    ("scores", "words"),
    [
        ({0: [0] * 3}, "too early"),
        ({0: [0] * 30, 1: [0] * 5}, "Even the easiest task (n=0) is never won, in 30 episodes"),
        ({4: [0] * 30}, "(n=0) has not been tried. A teacher that starts there, such as auto"),
        ({0: [1] * 30, 1: [1] * 30, 2: [0] * 30}, "from 1 (score 1.00) to 2 (0.00)"),
        ({0: [1] * 30, 1: [1] * 30}, "no further than n=1"),
        ({4: [1] * 30}, "The final task is mostly won"),
    ],
)
def test_the_status_explains_a_stall(scores, words):
    assert words in str(told("auto", scores).status())


def test_the_status_of_a_single_task_speaks_of_no_easiest_task():
    teacher = jaxcur.Teacher({"n": [4]})
    teacher.update([{"n": 4}] * 40, [0] * 40)
    assert "The final task is never won, in 40 episodes. Add easier variants" in str(
        teacher.status()
    )


@pytest.mark.parametrize(
    ("axis", "advice"),
    [
        ([0.0, 0.5, 1.0], "A value between them may help."),
        (jaxcur.Range(0.0, 1.0, points=3), "More training or a stronger learner may help."),
    ],
)
def test_only_a_list_is_advised_to_get_a_value_between_two_others(axis, advice):
    teacher = jaxcur.Teacher({"wind": axis})
    teacher.update([{"wind": wind} for wind in (0.0, 0.5, 1.0)] * 30, [1, 1, 0] * 30)
    assert teacher.status().explanation.endswith(f"(score 1.00) to 1 (0.00). {advice}")


@pytest.mark.parametrize(
    ("values", "has_room"),
    [([1, 2, 3], False), ([3, 2, 1], False), ([1, 2, 4], True), ([1.0, 2.0, 3.0], True)],
)
def test_no_value_is_advised_between_consecutive_whole_numbers(values, has_room):
    teacher = jaxcur.Teacher({"rooms": values})
    teacher.update([{"rooms": rooms} for rooms in values] * 30, [1, 1, 0] * 30)
    explanation = teacher.status().explanation
    assert "The hardest step is on rooms" in explanation
    assert ("A value between them" in explanation) == has_room


class Hardest(jaxcur.TeachingMethod):
    def __init__(self, family):
        super().__init__(family)
        self.lost = np.zeros(family.size)

    def update(self, places, scores, steps):
        np.add.at(self.lost, self.family.index(places), 1 - scores)

    def weights(self):
        return self.lost


def test_a_method_of_ones_own_is_saved_without_its_code(tmp_path):
    told(Hardest, {3: [0], 4: [1]}).save(path := tmp_path / "own")
    assert jaxcur.Teacher.load(path, Hardest).propose(3) == [{"n": 3}] * 3
    with pytest.raises(jaxcur.InputError, match="pass it as method="):
        jaxcur.Teacher.load(path)
    with pytest.raises(jaxcur.InputError, match="saved with the method Hardest"):
        jaxcur.Teacher.load(path, "adr")


@pytest.mark.slow
def test_it_imports_neither_jax_nor_torch_even_for_its_report(tmp_path):
    code = """if True:
        import sys, jaxcur
        teacher = jaxcur.Teacher({"<b>n</b>": ["$a$", "<i>"], "x": jaxcur.Range(0, 1)})
        teacher.report(sys.argv[1])
        teacher.update(teacher.propose(99), [0.5] * 99)
        teacher.save(sys.argv[1] + "/t")
        jaxcur.Teacher.load(sys.argv[1] + "/t").report(sys.argv[1])
        print({"jax", "torch"} & sys.modules.keys())
    """
    result = python("-c", code, tmp_path)
    assert result.stdout == "set()\n", result.stderr
    page = (tmp_path / "report.html").read_text()
    assert page.count("<img") == 4 and "<b>n" not in page


def test_default_scores_cope_with_tasks_that_pay_on_other_scales():
    def last(scales, returns):
        tasks, unknown = np.repeat([0, 1, 2], 2), np.full(6, np.nan)
        return scales.scores(tasks, tasks == 2, np.array(returns, float), unknown)[1::2].tolist()

    # The final task's best so far is no success, and a task that pays little can still be won.
    assert last(DefaultScores(3, 100), [0, 1, 0, 4, 0, 10]) == [1, 1, 0.05]
    # Once one has shown that the threshold is within reach, it holds for all.
    assert last(DefaultScores(3, 100), [0, 500, 0, 4, 0, 10]) == [1, 0.02, 0.05]
    assert last(DefaultScores(3), [-9, -9, -9, -1, 5, np.nan]) == [0, 1, 0]
    only_wins = np.array([1, np.nan])
    assert DefaultScores(2).scores(
        np.arange(2), np.arange(2) == 1, np.ones(2), only_wins
    ).tolist() == [1, 0]


def test_a_compiled_loop_draws_tasks_and_tallies_episodes():
    family = jaxcur.Family({"a": [10, 20], "b": [1, 2]})
    values = jnp.asarray(family.columns()["a"])

    def loop(key, probabilities):
        def step(tally, key):
            tasks = jaxcur.draw_tasks(key, probabilities, [4])
            return tally.add(tasks, values[tasks] == 10, jnp.arange(4) < 2, steps=5), None

        return jax.lax.scan(step, jaxcur.Tally.empty(family), jax.random.split(key, 500))[0]

    keys, probabilities = jax.random.split(jax.random.key(0), 3), np.array([0.25, 0, 0, 0.75])
    tally = jax.jit(jax.vmap(loop, (0, None)))(keys, probabilities)
    np.testing.assert_allclose(tally.episodes.sum(axis=0) / 3000, probabilities, atol=0.03)
    (teacher := jaxcur.Teacher(family)).update_tally(tally)
    assert (teacher.history.steps, teacher.status().scores["a"]) == (15000, {"10": 1, "20": 0})
    for task, score in [(4, 1), (0, 2)]:
        with pytest.raises(jaxcur.InputError, match="unknown task, or a score outside"):
            teacher.update_tally(jaxcur.Tally.empty(family).add(task, score))
    assert teacher.status().episodes == 3000


def test_a_return_below_the_threshold_is_never_mostly_won():
    teacher, rng = jaxcur.Teacher({"a": [0, 1]}, "uniform"), np.random.default_rng(0)
    unbounded = jaxcur.Teacher({"a": [0, 1]}, "uniform")
    for total in [-2000, *rng.uniform(-210, -200, 99)]:
        teacher.update_episode(jaxcur.Episode(total, 1, task={"a": 1}), 8)
        unbounded.update_episode(jaxcur.Episode(total, 1, task={"a": 1}))
    assert teacher.status().final_score < 0.5
    assert not (teacher.status().is_won or unbounded.status().is_won)


@pytest.mark.parametrize(("wins", "is_won"), [(1, False), (9, False), (12, True)])
def test_won_needs_evidence(wins, is_won):
    teacher = jaxcur.Teacher({"a": [0, 1]})
    teacher.update([{"a": 0}] * 30 + [{"a": 1}] * wins, [1] * (30 + wins))
    assert teacher.status().is_won == ("mostly won" in str(teacher.status())) == is_won


@pytest.mark.parametrize(
    "values",
    [
        [0.99992, 0.99991, 0.9],
        [{"w": 4, "h": 6}, {"w": 6, "h": 4, "x": 4}, {"w": 4, "h": 6, "x": 6}],
    ],
)
def test_each_value_has_its_own_label(values):
    teacher = jaxcur.Teacher({"a": values})
    teacher.update([{"a": value} for value in values], [1, 0.5, 0])
    assert list(teacher.status().scores["a"].values()) == [1, 0.5, 0]


@pytest.mark.parametrize("method", ["auto", "uniform", "adr", "currot", "alp_gmm"])
def test_a_task_that_is_left_out_is_never_proposed(method):
    family = jaxcur.Family({"a": [0, 1, 2], "b": [0, 1, 2]}, left_out=[(0, 0), (0, 2)])
    tasks = jaxcur.Teacher(family, method).propose(900)
    assert not {(0, 0), (0, 2)} & {tuple(task.values()) for task in tasks}


@pytest.mark.parametrize(
    ("axis", "value", "position"),
    [
        ([0.1, 0.2], np.float32(0.2), 1),
        ([0.1, 0.2], jnp.float32(0.1), 0),
        ([(0.1, 1), (0.2, 1)], np.float32([0.2, 1]), 1),
        (jaxcur.Range(0, 1), np.array(0.5), 4),
        (jaxcur.Range(np.float32(0), jnp.float32(1)), 1, 8),
        (jaxcur.Range(1000.0, 1000.3), np.float32(1000.3), pytest.approx(8, abs=1e-3)),
        (jnp.arange(3), 2, 2),
        ([np.inf, -np.inf, 3.0], -np.inf, 1),
        ([(np.float64(0), np.inf), ("inf", 1)], ("inf", 1), 1),
    ],
)
def test_ordinary_values_are_taken_and_saved(axis, value, position, tmp_path):
    teacher = jaxcur.Teacher({"a": axis})
    teacher.save(tmp_path / "teacher")
    family = jaxcur.Teacher.load(tmp_path / "teacher").family
    assert family.axes == teacher.family.axes and family.place({"a": value}) == [position]


@pytest.mark.parametrize(
    ("axis", "left_out"), [([1, np.nan], []), (np.array(3), []), ([1, 2], [0]), ([1, 2], [(1,)])]
)
def test_a_bad_family_is_refused_with_the_cause(axis, left_out):
    with pytest.raises(jaxcur.InputError, match=r"axis 'a'|left_out"):
        jaxcur.Family({"a": axis}, left_out=left_out)
