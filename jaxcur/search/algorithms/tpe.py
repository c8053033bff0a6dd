"""Optuna's tree-structured Parzen estimator, as an outside peer."""

import math
import warnings
from typing import TYPE_CHECKING

from jaxcur.errors import import_extra
from jaxcur.search.algorithms.problem import Problem
from jaxcur.search.stage import Curriculum

if TYPE_CHECKING:
    from optuna import Trial

_BATCH = 10
# The defaults of Optuna 5. Those of Optuna 4 differ.
_OPTIONS = {
    "multivariate": True,
    "constant_liar": True,
    "n_startup_trials": 10,
    "n_ei_candidates": 24,
}


def tpe_search(problem: Problem) -> None:
    optuna = import_extra("optuna", "optuna")
    verbosity = optuna.logging.get_verbosity()
    optuna.logging.set_verbosity(optuna.logging.WARNING)
    try:
        with warnings.catch_warnings(action="ignore"):  # Optuna 4 calls two of them experimental.
            sampler = optuna.samplers.TPESampler(seed=problem.rng.getrandbits(32), **_OPTIONS)
        study = optuna.create_study(direction="maximize", sampler=sampler)
        while True:
            trials = [study.ask() for _ in range(_BATCH)]
            batch = [_suggest(trial, problem) for trial in trials]
            if all(curriculum in problem.values for curriculum in batch):
                # Repeats are free, so a sampler that has converged would never end.
                problem.evaluate(problem.sample(_BATCH))
            for trial, value in zip(trials, problem.evaluate(batch), strict=True):
                study.tell(trial, -math.inf if math.isnan(value) else value)
    finally:
        optuna.logging.set_verbosity(verbosity)


def _suggest(trial: "Trial", problem: Problem) -> Curriculum:
    """One choice for each position: a task or none. Of a repeated task, the last counts."""
    options = [None, *problem.tasks]
    chosen = [trial.suggest_categorical(str(i), options) for i in range(problem.max_length)]
    return problem.space.repaired(str(name) for name in reversed(chosen) if name)[::-1]
