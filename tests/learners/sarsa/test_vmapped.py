"""Under `vmap`, the agents of many tasks share a call, and each learns what it would alone."""

import dataclasses

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import jaxcur
from jaxcur.learners.sarsa import engines, vmapped_batching
from jaxcur.learners.session import trial_seeds
from jaxcur.search.planning import Planner
from jaxcur.xla import device, kernel
from tests.helpers import assert_identical, grid, small, with_sarsa

ROUND = [("fire", "plain"), ("fire", "wide"), ("plain", "wide"), ("wide",), ()]


def unlike_maps(**options):
    """Its tasks differ in their states, their time limits and their episodes."""
    wide = grid(" ".join(["........T", *["........."] * 7, "A........"]))
    tasks = [
        jaxcur.Task("plain", grid("...T .... A..."), episodes=300, max_steps=7),
        jaxcur.Task("fire", grid("F...T ..... A...."), episodes=9, max_steps=50),
        jaxcur.Task("wide", wide, episodes=4, max_steps=230),
        jaxcur.Task("both", grid("F...T ..... ....P A...."), episodes=13, max_steps=50),
    ]
    experiment = jaxcur.Experiment(tasks, "both", trials=2, transfer="layerwise")
    return with_sarsa(experiment, vmapped=True, **options)


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True)
class Drift:
    speed: np.float32
    actions = ("stay", "go")
    variables = (jaxcur.Variable("x", 0, 1),)

    def reset(self, key):
        return jnp.float32(0)

    def step(self, key, state, action):
        state += self.speed * action + 0.05 * jax.random.normal(key)
        return state, -1.0, state > 0.9

    def observe(self, state):
        return state[None]


def drifts():
    """As `unlike_maps`, in a noisy domain that is a pytree."""
    sizes = {"plain": (0.5, 30, 7), "fire": (0.2, 9, 50), "wide": (0.01, 4, 230)}
    tasks = [
        jaxcur.Task(name, Drift(np.float32(speed)), episodes, limit)
        for name, (speed, episodes, limit) in (sizes | {"both": (0.1, 13, 50)}).items()
    ]
    experiment = jaxcur.Experiment(tasks, "both", trials=2, metrics={"evaluation_episodes": 3})
    return with_sarsa(experiment, vmapped=True)


@pytest.fixture(
    params=[
        "state space",
        *(pytest.param(e, marks=pytest.mark.slow) for e in ("weights", "direct")),
    ]
)
def experiment(request, monkeypatch):
    if request.param == "weights":
        monkeypatch.setattr(engines, "MAX_STATE_SPACE", 0)
    return drifts() if request.param == "direct" else unlike_maps()


@pytest.fixture
def calls(monkeypatch):
    """For each batched call: whether it is for final tasks, and its tasks and agents."""
    seen, real = [], vmapped_batching.batched_call

    def spy(spec, tasks, agents):
        used = agents.task[agents.task > 0]
        seen.append(("final" if spec.evaluation else "sources", len(set(used)), len(used)))
        return real(spec, tasks, agents)

    monkeypatch.setattr(vmapped_batching, "batched_call", spy)
    return seen


def every_stage(results):
    return [(stage.returns, stage.actions) for result in results for stage in result.stages]


def test_a_round_is_one_call_for_its_sources_and_one_for_its_final_tasks(experiment, calls):
    evaluator = jaxcur.Evaluator(experiment, workers=1)
    evaluator.evaluate([(name,) for name in experiment.sources])
    assert calls == [("sources", 3, 6), ("final", 1, 6)]
    calls.clear()
    evaluator.evaluate([("plain", "fire"), ("plain", "wide"), ("wide", "plain")])
    assert calls == [("sources", 3, 6), ("final", 1, 6)]


@pytest.mark.slow
def test_exhaust_makes_one_call_for_each_depth_and_one_for_all_final_tasks(calls):
    jaxcur.exhaust(jaxcur.Evaluator(drifts(), workers=1))
    assert calls == [("sources", 3, 6), ("sources", 3, 12), ("sources", 3, 12), ("final", 1, 32)]


@pytest.mark.slow
def test_a_result_does_not_depend_on_the_other_tasks_in_its_call(experiment):
    together = jaxcur.Evaluator(experiment, workers=1).evaluate(ROUND)
    alone = [jaxcur.Evaluator(experiment, workers=1).evaluate([each])[0] for each in ROUND]
    assert_identical(together, alone)
    np.testing.assert_equal(every_stage(together), every_stage(alone))


@pytest.mark.slow
def test_most_trials_take_the_path_that_they_take_on_a_cpu(experiment):
    """The two loops round differently, which now and then decides a choice between close values."""
    experiment = experiment.replace(trials=16)
    on_cpu = with_sarsa(experiment, vmapped=False)
    ours, theirs = (jaxcur.Evaluator(e, workers=1).evaluate(ROUND) for e in (experiment, on_cpu))
    for one, other in zip(ours, theirs, strict=True):
        same = (one.returns == other.returns).all(axis=1) & (one.actions == other.actions).all(1)
        assert same.mean() > 0.5
        np.testing.assert_allclose(one.evaluations[same], other.evaluations[same], rtol=1e-6)


@pytest.mark.slow
def test_a_batch_is_halved_until_it_fits(monkeypatch):
    experiment, real, widths = unlike_maps().replace(trials=3), vmapped_batching.batched_call, []
    expected = jaxcur.Evaluator(experiment, workers=1).evaluate(ROUND)

    def call(spec, tasks, agents):
        widths.append(len(agents.seed))
        if len(agents.seed) > 2:
            raise jax.errors.JaxRuntimeError("RESOURCE_EXHAUSTED: Out of memory")
        return real(spec, tasks, agents)

    monkeypatch.setattr(vmapped_batching, "batched_call", call)
    results = jaxcur.Evaluator(experiment, workers=1).evaluate(ROUND)
    assert_identical(results, expected)
    np.testing.assert_equal(every_stage(results), every_stage(expected))
    assert widths[:6] == [64, 32, 16, 8, 4, 2]


class Stopped(Exception):
    pass


def traced_call(monkeypatch, tasks, trials):
    """Returns the call that would train agents who carry a layer from each task, and its width."""
    learner, seeds = jaxcur.Sarsa(tasks, vmapped=True), trial_seeds(0, "", range(trials))
    agents, real = learner.start(tasks[0], seeds), vmapped_batching.batched_call
    for task in tasks[1:]:
        agents = learner.carry(agents, task)

    def stop(spec, tasks, agents):
        raise Stopped(real.trace(spec, tasks, agents), len(agents.seed))

    monkeypatch.setattr(vmapped_batching, "batched_call", stop)
    with pytest.raises(Stopped) as stopped:
        learner.train([agents], tasks[-1], seeds, Planner(small()).plan("both").evaluation)
    return stopped.value.args


@pytest.mark.slow
def test_a_batch_fits_the_device_by_xlas_own_figure(monkeypatch):
    limit = 2**27
    monkeypatch.setattr(device, "device_bytes", lambda: limit)
    tasks = [jaxcur.Task(name, jaxcur.MountainCar.create(), 10, 100) for name in "abcdefg"]
    traced, agents = traced_call(monkeypatch, tasks, 300)
    use = traced.lower().compile().memory_analysis()
    total = use.argument_size_in_bytes + use.temp_size_in_bytes + use.output_size_in_bytes
    assert agents < 300 and limit / 16 < total < limit / 2


@pytest.mark.parametrize(
    "task", [small().tasks[0], jaxcur.Task("car", jaxcur.MountainCar.create(), 5, 200)]
)
def test_the_host_waits_in_one_loop_alone(monkeypatch, task):
    traced, _ = traced_call(monkeypatch, [task], 2)
    (loop,) = (eqn for eqn in kernel._all(traced.jaxpr.jaxpr) if eqn.primitive.name == "while")
    assert "scan" in {eqn.primitive.name for eqn in loop.params["body_jaxpr"].jaxpr.eqns}
