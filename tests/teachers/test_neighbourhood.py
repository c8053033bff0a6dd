"""The default teacher, where a sum over the axes on a coarse grid would mislead it."""

import numpy as np
import pytest

import jaxcur
from jaxcur import Choice, Range, Spread
from jaxcur.teachers.auto import Auto, Neighbourhood
from jaxcur.teachers.success_model import SuccessModel, sigmoid

SQUARE = {"x": Spread(0.0, 1.0), "y": Spread(0.0, 1.0)}
TOLERANCE = {"tolerance": Range(18.0, 0.05)}
IDLE = {f"idle{number}": Spread(0.0, 1.0) for number in range(10)}
seeds = pytest.mark.parametrize("seed", range(3))


def settled(axes, chance, seed, steps=None, rounds=60):
    """Returns what a teacher proposes once it knows a pupil that does not learn."""
    teacher, rng = jaxcur.Teacher(axes, seed=seed), np.random.default_rng(seed)
    for _ in range(rounds):
        tasks = teacher.propose_arrays(256)
        won = rng.random(256) < chance(tasks)
        teacher.update(tasks, won, steps=steps and np.where(won, *steps))
    batches = [teacher.propose_arrays(256) for _ in range(8)]
    return {key: np.concatenate([each[key] for each in batches]) for key in axes}


def is_near(tasks, x, y, radius=0.1):
    return np.hypot(tasks["x"] - x, tasks["y"] - y) < radius


@seeds
def test_it_finds_two_modes_and_not_their_mirror_images(seed):
    def chance(tasks):
        return 0.5 * (is_near(tasks, 0.2, 0.2) | is_near(tasks, 0.75, 0.75))

    tasks = settled(SQUARE, chance, seed)
    # Each disc is 3% of the square. No sum over the axes tells the first two from the last two.
    assert min(is_near(tasks, 0.2, 0.2).mean(), is_near(tasks, 0.75, 0.75).mean()) > 0.12
    assert max(is_near(tasks, 0.2, 0.75).mean(), is_near(tasks, 0.75, 0.2).mean()) < 0.03


@seeds
@pytest.mark.parametrize("others", [{}, IDLE], ids=["alone", "among idle axes"])
def test_it_finds_the_hard_part_in_the_last_percent_of_a_range(seed, others):
    def chance(tasks):
        return sigmoid(4 * np.log(tasks["tolerance"] / 0.2))

    tolerances = settled(others | TOLERANCE, chance, seed)["tolerance"]
    assert ((tolerances > 0.1) & (tolerances < 0.4)).mean() > 0.4


@seeds
def test_it_keeps_away_from_goals_that_cannot_be_reached(seed):
    def gap(tasks):
        """Only a ring can be reached, which is a fifth of the square."""
        return np.maximum(abs(np.hypot(tasks["x"] - 0.5, tasks["y"] - 0.5) - 0.32) - 0.05, 0)

    def chance(tasks):
        return sigmoid(3 * np.log(np.maximum(tasks["tolerance"] - gap(tasks), 1e-9) / 0.01))

    tasks = settled(SQUARE | {"tolerance": Range(1.0, 0.002)}, chance, seed)
    assert (gap(tasks) < 0.03).mean() > 0.5


@seeds
def test_a_kind_of_task_that_lags_keeps_its_share(seed):
    def chance(tasks):
        return sigmoid(20 * (np.where(tasks["kind"] == "flat", 0.9, 0.2) - tasks["level"]))

    tasks = settled({"kind": Choice(["flat", "stairs"]), "level": Range(0.0, 1.0)}, chance, seed)
    on_stairs = tasks["kind"] == "stairs"
    assert on_stairs.mean() > 0.3
    assert np.median(tasks["level"][on_stairs]) == pytest.approx(0.2, abs=0.08)


@seeds
def test_a_task_that_is_won_by_luck_does_not_draw_it_to_the_target(seed):
    def chance(tasks):
        return np.maximum(sigmoid(20 * (0.2 - tasks["level"])), 0.08)

    assert (settled({"level": Range(0.0, 1.0)}, chance, seed)["level"] < 0.35).mean() > 0.5


@seeds
def test_it_tries_harder_tasks_where_a_loss_is_soon_over(seed):
    def chance(tasks):
        return sigmoid(15 * (0.4 - tasks["level"]))

    def usual_chance(steps):
        return np.median(chance(settled({"level": Range(0.0, 1.0)}, chance, seed, steps)))

    assert usual_chance((100, 10)) < 0.2 < 0.3 < usual_chance((10, 100))


def test_the_scale_of_a_range_keeps_its_ends_and_its_order():
    nearby = Neighbourhood(SuccessModel(jaxcur.Family(TOLERANCE)))
    places = 8 - np.append(np.geomspace(8, 1e-6, 200), 0)[:, None]
    points = nearby.points_of(places)
    assert (points[0], points[-1]) == (0, 1) and (np.diff(points[:, 0]) > 0).all()
    np.testing.assert_allclose(nearby._places_of(points), places, atol=1e-9)


def test_a_task_short_of_the_end_of_a_range_does_not_count_for_its_last_value():
    teacher = jaxcur.Teacher(TOLERANCE)
    teacher.update({"tolerance": np.repeat([0.3, 0.05], 50)}, np.repeat([1, 0], 50))
    assert teacher.status().scores["tolerance"]["0.05"] == 0


class Timid(Auto):
    final_share = 0.1


@pytest.mark.parametrize("method", ["auto", Timid])
def test_a_saved_teacher_remembers_its_latest_episodes(method, tmp_path):
    teacher = jaxcur.Teacher(SQUARE | TOLERANCE, method)
    for _ in range(5):
        tasks = teacher.propose_arrays(300)
        teacher.update(tasks, tasks["x"] > tasks["y"])
    teacher.save(tmp_path / "teacher.npz")
    assert jaxcur.Teacher.load(tmp_path / "teacher.npz", method).propose(9) == teacher.propose(9)
