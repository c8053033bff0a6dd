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
            env.reset()  # An episode without a step is none.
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


class Endless(Countdown):
    """It reports a success on the way in an odd length, and never ends."""

    def step(self, action):
        self.left -= 1
        return np.float32([0]), 0.0, False, False, {"success": self.left == 0 and self.length % 2}


def episodes(env, count, action=0, seed=lambda _: None):
    for episode in range(count):
        env.reset(seed=seed(episode))
        while not any(env.step(action)[2:4]):
            pass


def test_a_time_limit_outside_and_a_success_on_the_way():
    teacher = uniform()
    episodes(gymnasium.wrappers.TimeLimit(jaxcur.CurriculumEnv(Endless, teacher), 5), 40)
    assert (teacher.status().episodes, teacher.status().scores) == (39, SCORES)


@pytest.mark.parametrize("seed", [lambda episode: episode, lambda _: 7], ids=["new", "same"])
def test_the_teacher_learns_with_a_seed_at_every_reset(seed):
    teacher = jaxcur.Teacher({"length": [1, 3, 5, 7, 9]})
    episodes(jaxcur.CurriculumEnv(Countdown, teacher), 800, seed=seed)
    assert teacher.history.sums[0, :, teacher.history.final_row].sum() > 300


class Counter(gymnasium.Wrapper):
    def __init__(self, env, pay):
        super().__init__(env)
        self.pay, self.steps = pay, 0

    def step(self, action):
        self.steps += 1
        seen, _, *rest = super().step(action)
        return seen, self.pay, *rest


def test_wrappers_keep_their_state_and_each_task_its_settings():
    def make(length):
        return gymnasium.wrappers.NormalizeObservation(Counter(Countdown(length), pay=length))

    env = jaxcur.CurriculumEnv(make, teacher := uniform())
    for _ in range(30):
        episodes(env, 1)
        assert env.pay == env.task["length"]
    assert env.steps == teacher.history.steps
    assert env.obs_rms.count == pytest.approx(env.steps + 30, abs=0.01)


def test_a_wrapper_that_would_overwrite_its_file_is_refused(tmp_path):
    class Diary(gymnasium.Wrapper):
        def __init__(self, length):
            super().__init__(Countdown(length))
            self.file = (tmp_path / "diary").open("w")

        def close(self):
            self.file.close()

    env = jaxcur.CurriculumEnv(Diary, uniform())
    with pytest.raises(jaxcur.InputError, match="its Diary would start its file again"):
        episodes(env, 20)
    env.close()


def test_an_attribute_from_outside_reaches_every_task():
    def make(length):
        return gymnasium.wrappers.TimeLimit(Counter(Countdown(length), pay=1), 9)

    envs = SyncVectorEnv([lambda: jaxcur.CurriculumEnv(make, uniform())])
    envs.set_attr("pay", 7)
    envs.reset(seed=0)
    assert {envs.step([0])[1].item() for _ in range(60)} == {7, 0}  # A reset pays nothing.
    with pytest.raises(jaxcur.InputError, match="length is an axis"):
        envs.set_attr("length", 2)


@pytest.mark.parametrize("wrap", [lambda kind: kind, lambda kind: lambda length: kind(length)])
def test_a_simulator_that_allows_one_instance(wrap):
    class Exclusive(Countdown):
        is_taken = False

        def __init__(self, length):
            assert not Exclusive.is_taken
            super().__init__(length)
            Exclusive.is_taken = True

        def close(self):
            Exclusive.is_taken = False

    episodes(jaxcur.CurriculumEnv(wrap(Exclusive), teacher := uniform()), 30)
    assert_credited(teacher, 30)


def test_one_instance_serves_one_slot_at_a_time():
    only, teacher = Countdown(1), uniform()

    def make(length):
        only.length = length
        return only

    first, second = (jaxcur.CurriculumEnv(make, teacher) for _ in range(2))
    for env in (first, second, first):
        episodes(env, 10)
    assert_credited(teacher, 30)
    with pytest.raises(jaxcur.InputError, match="two cannot share one"):
        play(SyncVectorEnv([lambda: jaxcur.CurriculumEnv(make, teacher)] * 2), teacher)


def test_an_easier_tasks_wider_actions_are_within_reach():
    class Pushed(Countdown):
        def __init__(self, force):
            super().__init__(1)
            self.action_space = gymnasium.spaces.Box(-force, force, (1,))

        def step(self, action):
            return self.seen(), action.item(), True, False, {}

    env = jaxcur.CurriculumEnv(Pushed, jaxcur.Teacher({"force": [4, 2, 1]}, "uniform"))
    for _ in range(20):
        env.reset()
        assert env.step(env.action_space.high)[1] == env.task["force"]
    with pytest.raises(jaxcur.InputError, match="RescaleAction"):
        episodes(
            jaxcur.CurriculumEnv(Pushed, jaxcur.Teacher({"force": [2, 4, 1]}, "uniform")),
            20,
            np.ones(1),
        )


@pytest.mark.parametrize(
    ("make", "outer"),
    [
        (lambda _: gymnasium.make("MountainCar-v0", max_episode_steps=20), 99),
        (lambda _: gymnasium.make("MountainCar-v0"), 20),
        (lambda _: Counter(gymnasium.make("MountainCar-v0"), pay=0), 200),
    ],
    ids=["inner limit", "outer limit", "other reward"],
)
def test_a_registered_threshold_is_not_met_by_a_trick(make, outer):
    env = jaxcur.CurriculumEnv(make, teacher := jaxcur.Teacher({"_": [0]}))
    episodes(gymnasium.wrappers.TimeLimit(env, outer), 25)
    assert teacher.status().final_score == 0


@pytest.mark.parametrize(
    ("make", "options"), [(lambda size: None, {}), (3, {}), (Countdown, {"threshold": "9"})]
)
def test_bad_arguments_are_named(make, options):
    with pytest.raises(jaxcur.InputError, match=r"^(make|threshold): should be"):
        jaxcur.CurriculumEnv(make, uniform(), **options)


def test_a_task_with_other_spaces_is_refused():
    env = jaxcur.CurriculumEnv(
        functools.partial(Countdown, 1), jaxcur.Teacher({"size": [2, 1]}, "adr")
    )
    with pytest.raises(jaxcur.InputError, match="observation_space"):
        env.reset()
