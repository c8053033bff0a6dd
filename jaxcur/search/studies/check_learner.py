"""A conformance check for a learner."""

import random
import sys
from collections.abc import Mapping, Sequence

import numpy as np

from jaxcur.envs.task import Task
from jaxcur.errors import InputError, TrainingError, warn
from jaxcur.experiments.experiment import Experiment
from jaxcur.experiments.settings import MetricSettings
from jaxcur.learners.curves import Curve
from jaxcur.learners.custom.adapter import OneAgentLearner
from jaxcur.learners.custom.python_learner import PythonLearner
from jaxcur.learners.interface import BaseLearner
from jaxcur.learners.protocol import Learner
from jaxcur.parallel import jax_settings, worker_context
from jaxcur.search.execution.jobs import TrainedAgents, train_runs
from jaxcur.search.planning import Planner
from jaxcur.search.space import Run

_EPISODES, _STEPS = 20, 2048


def check_learner(
    learner: Learner | BaseLearner | OneAgentLearner | Experiment, tasks: Sequence[Task] = ()
) -> None:
    """Checks that a learner of your own is fit for a search, by training it briefly.

    It trains in the first and the last task. Equal runs must give equal curves, and training must
    leave the agent that it started from unchanged.

    Args:
      learner: An experiment, or a learner. A learner that is in neither `JaxLearner` nor
        `PythonLearner` is taken to be in plain Python.
      tasks: The learner's tasks, with the final one last. An experiment has its own.

    Raises:
      InputError: For the first fault that is found, with its likely cause.
    """
    if isinstance(learner, Experiment):
        tasks, learner = learner.tasks, learner.active_learner
    if not tasks:
        raise InputError("tasks: give the learner's tasks too, or pass an experiment")
    short = [t.lasting(min(t.length, _STEPS if t.steps else _EPISODES)) for t in tasks]
    wrapped = learner if isinstance(learner, BaseLearner | Learner) else PythonLearner(learner)
    pace = MetricSettings(evaluation_episodes=2)
    experiment = Experiment(short, short[-1].name, learner=wrapped, metrics=pace)
    try:
        _check_runs(Planner(experiment))
    except TrainingError as error:
        raise InputError(f"learner: {error}") from error
    if experiment.base_learner.resources.holds_gil:
        worker_context.pack(experiment, jax_settings.current())


def _check_runs(planner: Planner) -> None:
    def train(
        names: tuple[str, ...], parent: TrainedAgents | None, trial: int = 0
    ) -> tuple[TrainedAgents, Curve]:
        run = Run(range(trial, trial + 1), tuple(map(planner.space.stage, names)))
        (finished,) = train_runs(planner, [run], [parent], planner.plan(names[-1]))
        return finished.trained[0], finished.curve

    source = planner.experiment.sources[:1]
    before = _generators()
    first = source or planner.experiment.finals
    trained, curve = train(first, None)
    drawn = [name for name, state in _generators().items() if before.get(name, state) != state]
    cause = f"it draws from {drawn[0]}" if drawn else "it has randomness or memory of its own"
    advice = "take all randomness from the argument for it, and keep all memory in the agent"
    train(first, None, trial=1)
    _require(
        _same(curve, train(first, None)[1]), f"two equal runs differ, because {cause}; {advice}"
    )
    if source:
        curve, again = (train((*source, *planner.experiment.finals), trained)[1] for _ in range(2))
        fault = f"two runs from one agent differ: it changes the agents it is given, or {cause}"
        _require(_same(curve, again), fault)
    if curve.evaluations is None:
        warn("learner: it gives no evaluations, so only jumpstart and regret have values")


def _generators() -> Mapping[str, object]:
    _, words, *rest = np.random.get_state()
    states = {
        "NumPy's global generator": (np.array(words).tobytes(), *rest),
        "Python's `random`": random.getstate(),
    }
    if torch := sys.modules.get("torch"):
        return states | {"PyTorch's global generator": torch.get_rng_state().numpy().tobytes()}
    return states


def _same(first: Curve, second: Curve) -> bool:
    return all(map(np.array_equal, first, second)) or bool(first.diverged.any())


def _require(condition: bool, fault: str) -> None:
    if not condition:
        raise InputError(f"learner: {fault}")
