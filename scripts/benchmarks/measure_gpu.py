"""Checks and times an accelerator's code. Without one, it is rehearsed on CPU devices."""

import tempfile
import time

import jax
import numpy as np

import jaxcur
from jaxcur.learners.ppo.learner import ACCELERATOR_WIDTH
from jaxcur.search.experiment import for_search
from jaxcur.xla.device import is_accelerator

_BATCH = 5


def _sarsa(engine: str, *, vmapped: bool, trials: int = 20) -> jaxcur.Experiment:
    base = jaxcur.load_experiment("gridworld-12", transfer="layerwise", trials=trials)
    options = {"transfer": base.transfer, "engine": engine, "vmapped": vmapped}
    return base.replace(learner=jaxcur.Sarsa(base.tasks, base.agent, **options))


def _ppo(batch_size: int) -> jaxcur.Experiment:
    names = "Empty-5x5", "LavaGapS5", "DoorKey-5x5"
    tasks = [jaxcur.Task(n, jaxcur.MiniGrid.create(n, levels=50), steps=4096) for n in names]
    learner = jaxcur.PPO(tasks, batch_size=batch_size)
    return jaxcur.Experiment(tasks, names[-1], trials=3, learner=learner)


def _some(experiment: jaxcur.Experiment) -> list[tuple[str, ...]]:
    space = for_search(experiment).curricula.up_to(2)
    return [space.at(index) for index in np.linspace(0, space.size - 1, _BATCH, dtype=int).tolist()]


def returns(engine: str, vmapped: bool) -> np.ndarray:
    """Returns [curricula, trials, episodes]: under `vmap` on the default device, or on the CPU."""
    if not vmapped:
        jax.config.update("jax_platforms", "cpu")
    # Few trials differ at all, so it takes many for the interval of the difference to hold.
    experiment = _sarsa(engine, vmapped=vmapped, trials=500)
    evaluator = jaxcur.Evaluator(experiment)
    return np.array([result.returns for result in evaluator.evaluate(_some(experiment))])


def equal_alone(learner: str) -> tuple[int, int]:
    """Returns how many curricula have the same result alone as in a batch, and of how many."""
    experiment = _ppo(agents_at_once()) if learner == "ppo" else _sarsa(learner, vmapped=True)
    curricula = _some(experiment)
    together = jaxcur.Evaluator(experiment).evaluate(curricula)
    alone = [jaxcur.Evaluator(experiment).evaluate([each])[0] for each in curricula]
    pairs = zip(together, alone, strict=True)
    return sum(np.array_equal(a.returns, b.returns) for a, b in pairs), len(curricula)


def tables_seconds() -> list[float]:
    """Tables I and II with their figures, with compilation and then without."""
    seconds = []
    for _ in range(2):
        with tempfile.TemporaryDirectory() as folder:
            started = time.perf_counter()
            jaxcur.reproduce(out=folder)
            seconds.append(time.perf_counter() - started)
    return seconds


def agents_at_once() -> int:
    return ACCELERATOR_WIDTH if is_accelerator() else 2
