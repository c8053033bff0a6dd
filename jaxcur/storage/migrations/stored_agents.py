"""Earlier releases pickled a store's agents with the import paths that our classes then had."""

from collections.abc import Callable
from typing import Any

import numpy as np

from jaxcur.storage.names import stored_class

_STORED_NAMES = {
    # 1014d9d
    "execution.runs.Leavers": "TrainedAgents",
    "learners.phases.Course": "StageHistory",
    "learners.ppo.learner.PpoAgent": "PpoAgent",
    "learners.ppo.loop.Training": "TrainState",
    "learners.ppo.loop.Weights": "Weights",
    "learners.ppo.arena.Envs": "Envs",
    "domains.gymnasium.hosted.Episode": "EpisodeState",
    # cb0a8e8
    "execution.runs.TrainedAgents": "TrainedAgents",
    "training.history.StageHistory": "StageHistory",
    "learners.sarsa.engine.SarsaAgents": "SarsaAgents",
    "learners.ppo.session.PpoAgent": "PpoAgent",
    "learners.ppo.algorithm.TrainState": "TrainState",
    "learners.ppo.algorithm.Weights": "Weights",
    "learners.ppo.vector_env.Envs": "Envs",
    "domains.gridworld.GridState": "GridState",
    "domains.blockdude.DudeState": "DudeState",
    "domains.mountaincar.CarState": "CarState",
    "domains.gymnax_adapter.GymnaxState": "GymnaxState",
    "domains.minigrid.rules.Level": "Level",
    "domains.gymnasium.python_callback.EpisodeState": "EpisodeState",
}


def class_at(module: str, name: str) -> Any:
    """Returns the class that a pickle names by an old path, or None if the class has not moved."""
    stored = _STORED_NAMES.get(f"{module}.{name}".removeprefix("jaxcur."))
    if not (stored and module.startswith("jaxcur.")):
        return None
    return _EnvsWithIndices if stored == "Envs" else stored_class(stored)


class _EnvsWithIndices:
    """An environment held its task's index, and not the task as a value."""

    def __new__(
        cls, states: Any, task: Any, time: Any, total: Any = None, level: Any = None
    ) -> Any:
        success = np.full(np.shape(time), np.nan, np.float32)
        return stored_class("Envs")(
            states, stored_class("TaskValue")(task, level), time, total, success
        )


def upgraded_sb3(agent: dict[str, Any], filled_part: Callable[[Any], Any]) -> dict[str, Any]:
    """Converts an old agent, which held its whole replay buffer, and not whether it diverged."""
    upgraded = {"diverged": False} | agent
    if agent["replay"] and not isinstance(agent["replay"], dict):
        upgraded["replay"] = filled_part(agent["replay"])
    return upgraded
