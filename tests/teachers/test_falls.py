"""A status says when the target's score falls while its easier variants are won."""

import numpy as np
import pytest

import jaxcur
from jaxcur import Choice, Items, Spread
from jaxcur.teachers.status import status_of

LEVELS = {"level": [0, 1]}
KINDS = LEVELS | {"kind": Choice([0, 1])}
# These have too many tasks for the history to give each a row.
MANY_KINDS = LEVELS | {"kind": Choice(list(range(40)))}
SPREADS = LEVELS | {name: Spread(-1.0, 1.0) for name in "xyz"}


def taught(axes, *phases):
    """Each phase is 512 episodes of random tasks, and maps them to those played and the scores."""
    teacher = jaxcur.Teacher(axes, "uniform")
    for phase in phases:
        for _ in range(8):
            teacher.update(*phase(teacher.propose_arrays(64)))
    return teacher


def scoring(target, variants=0.9):
    return lambda tasks: (tasks, np.where(tasks["level"] == 1, target, variants))


@pytest.mark.parametrize("axes", [LEVELS, KINDS, MANY_KINDS, SPREADS])
def test_a_fall_is_explained_also_after_loading(axes, tmp_path):
    phases = [scoring(0.8)] * 8 + [scoring(0.1)] * 8
    taught(axes, *phases).save(tmp_path / "teacher")
    status = jaxcur.Teacher.load(tmp_path / "teacher").status()
    assert status.may_be_misled and not status.is_won
    assert "fallen from 0.80 to 0.10, while the easier variants score 0.90" in status.explanation
    assert "observe which variant" in status.explanation and "between" not in status.explanation


@pytest.mark.parametrize(
    "phases",
    [
        pytest.param([scoring(0.2), scoring(0.2)], id="it was never higher"),
        pytest.param([scoring(0.6), scoring(0.45)], id="the fall is small"),
        pytest.param([scoring(0.8), scoring(0.1, variants=0.3)], id="the variants fell too"),
        pytest.param([*[scoring(0.8)] * 5, scoring(0.0, variants=0.5)], id="both have just fallen"),
        pytest.param([scoring(0.6), scoring(0.1), scoring(0.6)], id="it has recovered"),
        pytest.param([scoring(1.0), scoring(0.75)], id="it is still mostly won"),
    ],
)
def test_what_is_no_sign_of_misleading_variants(phases):
    status = taught(LEVELS, *phases).status()
    assert not status.may_be_misled and "fallen" not in status.explanation


def test_variants_that_are_no_longer_played_are_not_blamed():
    def target_alone(tasks):
        return {"level": np.ones(64, int)}, np.full(64, 0.1)

    assert not taught(LEVELS, scoring(0.8), scoring(0.8), target_alone).status().may_be_misled


def test_a_fall_in_one_kind_of_a_small_target_is_found():
    def one_kind_is_lost(tasks):
        return tasks, (tasks["level"] == 0) | (tasks["kind"] == 0)

    status = taught(KINDS, scoring(1.0), one_kind_is_lost).status()
    assert status.may_be_misled and "worst values are kind=1" in status.explanation


@pytest.mark.parametrize("axes", [KINDS, MANY_KINDS, LEVELS | {"kind": Items(1000)}])
def test_a_move_to_the_harder_kind_of_the_target_is_no_fall(axes):
    def target_of_kind(kind):
        def phase(tasks):
            in_target = tasks["level"] == 1
            played = tasks | {"kind": np.where(in_target, kind, 1 - kind)}
            return played, ~in_target | (played["kind"] == 0)

        return phase

    assert not taught(axes, target_of_kind(0), target_of_kind(1)).status().may_be_misled


def test_spreads_that_widen_are_no_fall():
    def within(width):
        def phase(tasks):
            spreads = {name: tasks[name] * width for name in "xyz"}
            is_near = np.abs(list(spreads.values())).max(axis=0) < 0.4
            return tasks | spreads, is_near | (tasks["level"] == 0)

        return phase

    assert not taught(SPREADS, *[within(0.1)] * 8, *[within(1.0)] * 8).status().may_be_misled


def runs_that_warn(chance, batch, swing=0.0):
    """Of 20 runs, in which the status is asked for after each of 50 batches of wins and losses."""
    warned = set()
    for seed in range(20):
        teacher, rng = jaxcur.Teacher(LEVELS, "uniform", seed=seed), np.random.default_rng(seed)
        for progress in np.linspace(0, 1, 50):
            tasks = teacher.propose_arrays(batch)
            chances = np.where(tasks["level"] == 1, rng.normal(chance(progress), swing), 0.9)
            teacher.update(tasks, rng.random(batch) < chances)
            if teacher.status().may_be_misled:
                warned.add(seed)
    return len(warned)


def test_chance_is_told_from_a_fall():
    assert runs_that_warn(lambda progress: 0.5, batch=8) <= 1
    assert runs_that_warn(lambda progress: 0.2 + 0.4 * progress, batch=8) <= 1
    assert runs_that_warn(lambda progress: 0.8 if progress < 0.5 else 0.2, batch=32) == 20


def test_a_score_that_keeps_swinging_has_not_fallen():
    assert not taught(LEVELS, *[scoring(0.6), scoring(0.3)] * 8).status().may_be_misled


def test_rescaled_returns_show_no_fall():
    history = taught(LEVELS, scoring(0.8), scoring(0.1)).history
    assert status_of(history).may_be_misled
    status = status_of(history, knows_wins=False)
    assert not status.may_be_misled and "fallen" not in status.explanation


@pytest.mark.parametrize("is_reported_from_the_start", [False, True])
def test_the_change_from_returns_to_reported_success_is_no_fall(is_reported_from_the_start):
    teacher, rng = jaxcur.Teacher(LEVELS), np.random.default_rng(0)
    for index in range(800):
        level, is_late = index % 2, index >= 400
        success = float(level == 0 or not is_late)
        if not (is_late or is_reported_from_the_start):
            success = np.nan
        teacher.update_episode(jaxcur.Episode(rng.random(), 1, success, task={"level": level}))
    assert teacher.status().may_be_misled == is_reported_from_the_start
