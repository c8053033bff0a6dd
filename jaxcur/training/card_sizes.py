"""The settings with which one run of a simulated robot fills a GPU."""

from typing import Any

from jaxcur.experiments.experiment import Experiment
from jaxcur.training.resolved_settings import resolved_settings
from jaxcur.training.settings import LoopSettings
from jaxcur.xla.device import is_accelerator

ROLLOUT = {"agent.envs": 2048, "agent.horizon": 16, "agent.minibatches": 32, "agent.epochs": 4}
# So many samples can train a larger network.
NETWORK = {
    **{"agent.hidden": [128, 128], "agent.activation": "relu"},
    **{"agent.learning_rate": 5e-4, "agent.entropy": 0.003},
}
# On a card, an evaluation takes as long as 60 such rollouts, however many its episodes are.
_EVALUATION = {"loop.updates_between_evaluations": 64, "loop.costly_episodes": 128}
_FEWEST_UPDATES = 100


def card_sizes(experiment: Experiment) -> dict[str, Any]:
    """Returns other defaults for some of `resolved_settings`, or none."""
    learner, spec = experiment.base_learner, experiment.family.final.spec
    is_robot = spec.costly_steps and spec.action_bounds and not learner.resources.holds_gil
    updates = (experiment.total_steps or 0) / (ROLLOUT["agent.envs"] * ROLLOUT["agent.horizon"])
    if not (learner.is_vectorized and is_robot and updates >= _FEWEST_UPDATES and is_accelerator()):
        return {}
    chosen = resolved_settings(experiment, LoopSettings())[1]
    defaults = {} if ROLLOUT.keys() & chosen else ROLLOUT | NETWORK | _EVALUATION
    return {key: value for key, value in defaults.items() if key not in chosen}
