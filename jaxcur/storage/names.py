"""The names by which keys and pickles know our classes, so that a class can move or be renamed."""

import pkgutil
from typing import Any

CLASSES = {
    "Task": "envs.task:Task",
    "VariableSettings": "envs.task:VariableSettings",
    "GridWorld": "envs.gridworld:GridWorld",
    "GridState": "envs.gridworld:GridState",
    "BlockDude": "envs.blockdude:BlockDude",
    "DudeState": "envs.blockdude:DudeState",
    "MountainCar": "envs.mountaincar:MountainCar",
    "CarState": "envs.mountaincar:CarState",
    "Gymnax": "envs.gymnax:Gymnax",
    "GymnaxState": "envs.gymnax:GymnaxState",
    "Gymnasium": "envs.gymnasium.domain:Gymnasium",
    "EpisodeState": "envs.gymnasium.compiled_forms:EpisodeState",
    "MiniGrid": "envs.minigrid.domain:MiniGrid",
    "Level": "envs.minigrid.rules:Level",
    "Levels": "envs.minigrid.rules:Levels",
    "Sarsa": "learners.sarsa.learner:Sarsa",
    "SarsaSettings": "learners.sarsa.settings:SarsaSettings",
    "SarsaAgents": "learners.sarsa.transfer:SarsaAgents",
    "PPO": "learners.ppo.learner:PPO",
    "PpoSettings": "learners.ppo.settings:PpoSettings",
    "PpoAgent": "learners.ppo.session:PpoAgent",
    "TrainState": "learners.ppo.algorithm:TrainState",
    "Weights": "learners.ppo.algorithm:Weights",
    "Moments": "learners.ppo.objective:Moments",
    "ActionScale": "learners.ppo.network:ActionScale",
    "Envs": "learners.ppo.vector_env:Envs",
    "Sb3Settings": "learners.sb3.settings:Sb3Settings",
    "TaskValue": "tasks.buffer:TaskValue",
    "MetricSettings": "experiments.settings:MetricSettings",
    "TrainedAgents": "search.execution.jobs:TrainedAgents",
    "StageHistory": "search.execution.stage_loop:StageHistory",
}
_NAMES = {f"jaxcur.{path}": name for name, path in CLASSES.items()}
# The attributes that stand for an object in a key. They are listed, so that a new one changes none.
KEY_FIELDS = {
    "VariableSettings": ["range", "width"],
    "GridWorld": ["cells", "size", "start", "treasure", "rewards", "hazards", "fire_slots", "slip"],
    "BlockDude": ["cells", "size", "start", "exit", "ground", "edges"],
    "DudeState": ["position", "facing", "holding", "blocks"],
    "MountainCar": ["power", "gravity", "goal"],
    "Gymnax": ["env", "params", "arguments"],
    "Gymnasium": ["env", "arguments", "wrappers"],
    "MiniGrid": ["training", "unseen"],
}
# The same for training folders and `AskTell`, whose files have to outlive an upgrade.
# A MiniGrid task counts by its keys, and not by the levels that a version of the library draws.
FIELDS_AS_GIVEN = {**KEY_FIELDS, "MiniGrid": ["env", "arguments", "simplifications", "levels"]}


def stored_name(kind: type) -> str:
    """Returns the name by which files know one of jaxcur's classes, or "" if it is not listed."""
    return _NAMES.get(f"{kind.__module__}:{kind.__qualname__}", "")


def stored_class(name: str) -> Any:
    """Imports the class that files know by this name."""
    return pkgutil.resolve_name(f"jaxcur.{CLASSES[name]}")
