"""A result depends on its seed alone, or a warning says what else."""

import gymnasium
import numpy as np
import pytest
from gymnasium.envs.toy_text import FrozenLakeEnv

import jaxcur
from jaxcur.envs.return_bounds import best_possible
from jaxcur.storage.migrations import corrections
from tests.envs.test_gymnasium import Sign
from tests.helpers import experiment_key

gym = jaxcur.Gymnasium.create


def two(domain, **settings):
    tasks = [jaxcur.Task(name, domain, episodes=3, max_steps=12) for name in "st"]
    return jaxcur.Experiment(tasks, "t", trials=1, **settings)


class Unseeded(Sign):
    def step(self, action):
        seen, _, *rest = super().step(action)
        return seen, np.random.default_rng().random(), *rest


class Counting(Sign):
    """Pays the number of its episodes so far."""

    episodes = 0

    def reset(self, **options):
        self.episodes += 1
        return super().reset(**options)

    def step(self, action):
        seen, _, *rest = super().step(action)
        return seen, self.episodes, *rest


@pytest.mark.parametrize(
    ("env", "wrappers", "message"),
    [
        (Unseeded, [], "differ on the same seed"),
        (Counting, [], "depends on earlier ones"),
        (lambda: gymnasium.wrappers.NormalizeReward(Sign()), [], "environment's own reward"),
    ],
)
def test_playing_twice_finds_it(env, wrappers, message):
    with pytest.warns(jaxcur.ResultWarning, match=message):
        two(gym(env, wrappers=wrappers))


def test_a_wrapper_with_statistics_of_the_observations_is_refused():
    with pytest.raises(jaxcur.InputError, match="as NormalizeObservation does"):
        gym("Pendulum-v1", wrappers=["NormalizeObservation"])
    gym("Pendulum-v1", wrappers=[{"name": "FrameStackObservation", "stack_size": 2}])


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore::jaxcur.ResultWarning")
def test_no_state_passes_between_episodes_and_scores_are_in_the_own_reward():
    def returns(domain):
        evaluator = jaxcur.Evaluator(two(domain), workers=1)
        return evaluator.evaluate([["s"], []])[1].returns.tolist()

    assert returns(gym(Counting)) == [[3, 3, 3]]
    assert returns(gym(Sign, wrappers=["NormalizeReward"])) == returns(gym(Sign))


def test_score_reward_chooses_what_evaluation_counts():
    def rewards(score):
        wrappers = [{"name": "ClipReward", "max_reward": 2}]
        domain = gym(Sign, pay=5, wrappers=wrappers, score_reward=score)
        for env in (domain.make_env(), domain.make_env(evaluation=True)):
            yield env.step(env.reset(seed=0)[0]["sign"])[1]
        yield two(domain)

    assert list(rewards("wrapped"))[:2] == [2, 2]
    *own, experiment = rewards("own")
    assert own == [2, 5]
    with pytest.raises(jaxcur.InputError, match="needs steps"):
        jaxcur.Evaluator(experiment)


class Bonus(FrozenLakeEnv):
    def step(self, action):
        state, reward, *rest = super().step(action)
        return state, 100 * reward, *rest


class Large(FrozenLakeEnv):
    def __init__(self):
        super().__init__(map_name="8x8")


def test_a_table_stands_only_for_a_class_that_is_known_to_follow_it(monkeypatch):
    for kind, arguments in [(Bonus, {"map_name": "8x8"}), (Large, {})]:
        spec = gymnasium.envs.registration.EnvSpec(f"{kind.__name__}-v0", kind, kwargs=arguments)
        monkeypatch.setitem(gymnasium.registry, spec.id, spec)
    assert gym("Bonus-v0").python_callback and not gym("Large-v0").python_callback
    # Its table says that no return is above 1, and a win pays 100.
    bonus = jaxcur.Experiment([jaxcur.Task("t", gym("Bonus-v0"), 5)], "t")
    assert np.isnan([bonus.goals.regret_target, bonus.goals.regret_floor]).all()
    assert np.isnan(bonus.goals.threshold) and best_possible(bonus.tasks[0]) is None
    with pytest.raises(jaxcur.InputError, match="regret needs regret_target"):
        jaxcur.find_curriculum(bonus, "regret")
    assert gym("Large-v0").return_range[1] > 0.6


def test_only_what_a_fault_affected_has_a_new_key(monkeypatch):
    def task(env, **options):
        return jaxcur.Task("t", gym(env), 1, **options)

    def made():
        return gymnasium.make("MountainCar-v0")

    clean = [task("MountainCar-v0", max_steps=500), task(made), task(made, max_steps=150)]
    assert not any(list(corrections.of_task(each)) for each in clean)
    raised = jaxcur.Experiment([task(made, max_steps=500)], "t")
    key = experiment_key(raised)
    monkeypatch.setattr(corrections, "of_task", lambda task: ())
    assert experiment_key(raised) != key


def test_a_lucky_evaluation_gets_a_warning():
    lake = jaxcur.Experiment([jaxcur.Task("t", gym("FrozenLake-v1"), 300)], "t")
    lake = lake.updated(metrics={"evaluation_episodes": 1})
    with pytest.warns(jaxcur.ResultWarning, match="luck may decide"):
        assert jaxcur.Evaluator(lake).evaluate([[]])[0].reached_threshold


class Drifting(Sign):
    """Like a Box2D world, it differs from itself only after several episodes."""

    episodes = 0

    def reset(self, **options):
        self.episodes += 1
        return super().reset(**options)

    def step(self, action):
        seen, reward, *rest = super().step(action)
        return seen, reward + (self.episodes > 3), *rest


def test_state_that_shows_late_is_not_blamed_on_a_wrapper():
    probe = gym(lambda: gymnasium.wrappers.OrderEnforcing(Drifting())).facts.probe
    assert probe.keeps_state and not probe.wrapper_keeps_state
