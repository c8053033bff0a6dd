"""Find the best curriculum for a reinforcement-learning agent.

The names load on first use, so that importing jaxcur does not import JAX.
"""

import importlib
from typing import Any

__version__ = "0.1.0"

_HOMES = {
    "agents.adapters": ["JaxLearner", "PythonLearner"],
    "agents.learner": ["Curve", "Learner"],
    "agents.sarsa": ["Sarsa"],
    "domains.blockdude": ["BlockDude"],
    "domains.check": ["check_domain"],
    "domains.gridworld": ["GridWorld"],
    "domains.gymnax_adapter": ["Gymnax"],
    "domains.mountaincar": ["MountainCar"],
    "domains.protocol": ["Domain", "Variable"],
    "domains.task": ["Task"],
    "errors": ["InputError", "TrainingError"],
    "evaluation.evaluator": ["Evaluator"],
    "evaluation.exhaustive": ["exhaust"],
    "evaluation.finding": ["find_curriculum"],
    "evaluation.results": ["Result"],
    "evaluation.table": ["Table", "load_table"],
    "experiments.experiment": ["Experiment"],
    "experiments.files": ["load_experiment"],
    "report.comparison": ["compare"],
    "report.reproduction": ["reproduce"],
    "search.paper": ["depth_search", "greedy_search", "parallel_search"],
    "search.problem": ["Problem"],
}
_MODULES = {name: module for module, names in _HOMES.items() for name in names}
__all__ = sorted(_MODULES)


def __getattr__(name: str) -> Any:
    if name not in _MODULES:
        raise AttributeError(f"module 'jaxcur' has no attribute {name!r}")
    return getattr(importlib.import_module(f"jaxcur.{_MODULES[name]}"), name)


def __dir__() -> list[str]:
    return __all__
