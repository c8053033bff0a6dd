"""PLR, ALP-GMM and CURROT, each on a small case with a known answer."""

import numpy as np
import pytest

import jaxcur
from jaxcur.teachers.alp_gmm import AlpGmm
from jaxcur.teachers.currot import Currot
from tests.training.test_train import PPO, street


@pytest.mark.parametrize("axis", ["n", "level"])
def test_plr_mixes_rank_staleness_and_unseen_tasks(axis):
    teacher = jaxcur.Teacher({axis: range(4)}, "plr")
    teacher.update([{axis: n} for n in (0, 1, 2, 0)], [0] * 4, value_errors=[9, 0.5, 0.2, 0.1])
    # Task 0's last error counts. The ranks are 3, 1 and 2, and the ages 1, 3 and 2.
    by_rank = np.array([3.0, 1, 2]) ** -10
    replayed = 0.9 * by_rank / by_rank.sum() + 0.1 * np.array([1, 3, 2]) / 6
    np.testing.assert_allclose(teacher.probabilities(), [*0.75 * replayed, 0.25])
    with pytest.raises(jaxcur.InputError, match="needs each episode's value_errors"):
        teacher.update({axis: 3}, 1)


@pytest.mark.slow
def test_plr_is_refused_by_a_learner_without_value_errors():
    with pytest.raises(jaxcur.InputError, match="plr needs value errors"):
        jaxcur.train(street({}, 240), "plr")
    with pytest.warns(jaxcur.ResultWarning, match="(plr|explore) is left out"):
        assert {"plr", "currot"} & jaxcur.train(street({}, 240), "all").teachers.keys() == {
            "currot"
        }


class Recorder(jaxcur.TeachingMethod):
    """Always chooses the eighth place, and keeps what it is told."""

    needs_value_errors, told = True, []

    def weights(self):
        return np.arange(self.family.size) == 7

    def update(self, places, errors, steps):
        self.told.append((places, errors, steps))


@pytest.mark.slow
def test_ppo_reports_each_episodes_mean_absolute_advantage():
    """Every step costs 1, nothing is learned, and no episode reaches the goal."""
    task = jaxcur.Task(
        "t", jaxcur.MountainCar.create(), max_steps=100, easier={"goal": np.linspace(0.3, 0.4, 7)}
    )
    agent = PPO | {"gamma": 0, "learning_rate": 1e-12, "reward_scale": 1000}
    Recorder.told.clear()
    jaxcur.train(jaxcur.Experiment([task], "t", total_steps=8192, agent=agent), Recorder)
    ((_, errors, steps),) = Recorder.told
    assert steps.tolist() == [100] * 80  # Each spans two or three rollouts.
    np.testing.assert_allclose(errors, 1000, atol=3)


@pytest.mark.slow
def test_on_minigrid_a_task_is_a_variant_and_a_level(tmp_path):
    from jaxcur.training.folder import read_checkpoint

    domain = jaxcur.MiniGrid.create("DoorKey-8x8", levels=5)
    task = jaxcur.Task("t", domain, easier={"size": [5, 6]})
    Recorder.told.clear()
    setup = jaxcur.Experiment([task], "t", total_steps=16384, agent=PPO)
    jaxcur.train(setup, Recorder, out=tmp_path)
    assert {tuple(place) for places, *_ in Recorder.told for place in places} == {(1, 2)}
    cells = read_checkpoint(tmp_path / "Recorder-0").arrays["learner/envs.states.0.cells"]
    level = setup.family.tasks[1].domain.training.pool.cells[0, 2]
    assert ((cells & 15 == 4) == (level & 15 == 4)[None]).all()  # Its door never moves.


def test_alp_gmm_goes_where_the_scores_change():
    rng, method = np.random.default_rng(0), AlpGmm(jaxcur.Family({"x": jaxcur.Range(0, 1)}))
    method.update(np.array([[0], [8], [1], [7.0]]), np.array([0.1, 1, 0.4, 0.5]), np.ones(4))
    np.testing.assert_allclose(method.progress, [0, 0.9, 0.3, 0.5])
    places = rng.uniform(0, 8, (500, 1))
    changing = (places[:, 0] > 4) & (places[:, 0] < 6)
    method.update(places, np.where(changing, rng.random(500), 0), np.ones(500))
    proposed = method.propose(4000, rng)
    assert 2 <= len(method.means) <= 10
    assert ((proposed > 3.7) & (proposed < 6.3)).mean() > 0.8
    assert 0.04 < (proposed < 2).mean() < 0.125  # A fifth of the tasks are uniform.


def test_currot_stops_at_the_edge_of_what_is_won_and_follows_it():
    rng, method = np.random.default_rng(0), Currot(jaxcur.Family({"x": jaxcur.Range(0, 1)}))

    def settle(edge):
        for _ in range(30):
            before, places = method.particles, method.propose(50, rng).astype(float)
            method.update(places, 1.0 * (places[:, 0] <= edge), np.ones(50))
            if edge > 3:
                assert (method.particles <= before.max() + method.radius).all()
        return np.median(method.particles)

    assert settle(3) == pytest.approx(3, abs=0.4)
    assert settle(8) == 8


def test_currots_regression_and_its_replacement_of_failing_particles():
    method = Currot(jaxcur.Family({"x": range(9)}))
    method.kept, method.recent = np.array([[2.0, 1]]), np.array([[3.0, 0]])
    near = 1 / (1 + np.exp((0.4**2 - 0.6**2) / 2 / 0.3**2))
    np.testing.assert_allclose(method.predicted(np.array([[2.5], [2.4]])), [0.5, near])
    method.particles = np.full((64, 1), 7.0)
    moved = method._moved(np.random.default_rng(0))
    assert ((moved >= 2) & (moved < 2.5 - 0.09 * np.log(4) + 1e-9)).all() and moved.mean() > 2.3
