"""One teacher for all copies of an environment, in this process or in others."""

import functools

import gymnasium
import numpy as np
import pytest
from gymnasium.utils.env_checker import check_env
from gymnasium.vector import AsyncVectorEnv, AutoresetMode, SyncVectorEnv

import jaxcur

SCORES = {"length": {"1": 1, "2": 0, "3": 1}}


class Countdown(gymnasium.Env):
    """An odd length is always won, and an even one never."""

    action_space = gymnasium.spaces.Discrete(2)

    def __init__(self, length, size=1):
        self.length, self.observation_space = length, gymnasium.spaces.Box(0, 9, (size,))

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.left = self.length
        return self.seen(), {}

    def step(self, action):
        self.left -= 1
        info = {} if self.left else {"is_success": self.length % 2}
        return self.seen(), 1.0, not self.left, False, info

    def seen(self):
        return np.float32([self.left + self.np_random.random()])


def uniform():
    return jaxcur.Teacher({"length": [1, 2, 3]}, "uniform")


def assert_credited(teacher, episodes):
    assert (teacher.status().episodes, teacher.status().scores) == (episodes, SCORES)
    counts, _, steps = teacher.history.sums.sum(axis=1)[:, :3]
    assert (steps / counts).tolist() == [1, 2, 3]


def play(envs, teacher):
    envs.reset(seed=0)
    ended = sum(envs.step(np.zeros(2, int))[2].sum() for _ in range(60))
    envs.close()
    assert_credited(teacher, ended)


@pytest.mark.parametrize("mode", [AutoresetMode.NEXT_STEP, AutoresetMode.SAME_STEP])
def test_an_episode_is_credited_to_its_own_task(mode):
    make = functools.partial(jaxcur.CurriculumEnv, Countdown, teacher := uniform())
    play(SyncVectorEnv([make] * 2, autoreset_mode=mode), teacher)


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore:.*fork")
@pytest.mark.parametrize("context", ["fork", "spawn", "forkserver"])
def test_gymnasiums_processes_share_the_teacher(context):
    teacher = uniform()
    play(
        AsyncVectorEnv([lambda: jaxcur.CurriculumEnv(Countdown, teacher)] * 2, context=context),
        teacher,
    )


@pytest.mark.slow
@pytest.mark.parametrize("kind", ["DummyVecEnv", "SubprocVecEnv"])
def test_stable_baselines_shares_the_teacher_and_accepts_the_environment(kind):
    vec_env = pytest.importorskip("stable_baselines3.common.vec_env")
    pytest.importorskip("stable_baselines3.common.env_checker").check_env(
        jaxcur.CurriculumEnv(Countdown, uniform())
    )
    teacher = uniform()
    envs = getattr(vec_env, kind)([lambda: jaxcur.CurriculumEnv(Countdown, teacher)] * 2)
    envs.reset()
    ended = sum(envs.step(np.zeros(2, int))[2].sum() for _ in range(60))
    envs.close()
    assert_credited(teacher, ended)


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore")
def test_a_teacher_that_each_worker_makes_for_itself_is_refused():
    with pytest.raises((EOFError, ConnectionError)):  # The worker prints the reason, and ends.
        AsyncVectorEnv([lambda: jaxcur.CurriculumEnv(Countdown, uniform())], context="spawn")


@pytest.mark.filterwarnings("ignore:.*not having a spec")
def test_gymnasiums_checker_accepts_it():
    env = jaxcur.CurriculumEnv(Countdown, uniform())
    check_env(env)
    first, second = ([env.reset(seed=seed)[0].item() for seed in range(20)] for _ in range(2))
    assert first == second and len({int(each) for each in first}) == 3
    assert env.length == env.task["length"]


def test_scores_of_ones_own_and_from_returns(tmp_path):
    def played(teacher, **options):
        env = jaxcur.CurriculumEnv(Unmarked, teacher, **options)
        for _ in range(30):
            env.reset()
            env.reset()  # An episode that is left is not reported.
            while not env.step(0)[2]:
                pass
        return teacher.status()

    class Unmarked(Countdown):
        def step(self, action):
            return *super().step(action)[:4], {}

    own = played(
        uniform(), success=lambda episode: episode.task["length"] / episode.total_reward / 2
    )
    assert own.episodes == 30 and own.final_score == pytest.approx(0.5)
    teacher = uniform()
    assert played(teacher, threshold=2).scores == {"length": {"1": 0, "2": 1, "3": 1}}
    teacher.save(tmp_path / "teacher")
    np.testing.assert_equal(jaxcur.Teacher.load(tmp_path / "teacher").state(), teacher.state())
    with pytest.raises(jaxcur.InputError, match="from 0 to 1"):
        played(uniform(), success=lambda episode: -1)


def test_a_task_with_other_spaces_is_refused():
    env = jaxcur.CurriculumEnv(
        functools.partial(Countdown, 1), jaxcur.Teacher({"size": [2, 1]}, "adr")
    )
    with pytest.raises(jaxcur.InputError, match="observation_space"):
        env.reset()
