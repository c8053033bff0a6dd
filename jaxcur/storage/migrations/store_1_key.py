"""The key of store format 1, for the experiments where it covered all that a result depends on."""

import hashlib
from collections.abc import Iterator

import numpy as np
import pydantic

from jaxcur.envs.blockdude import BlockDude, DudeState
from jaxcur.envs.gridworld import GridWorld
from jaxcur.envs.mountaincar import MountainCar
from jaxcur.envs.task import Task
from jaxcur.experiments.experiment import Experiment
from jaxcur.learners.kinds import version_of
from jaxcur.parallel import jax_settings

# Never change these: they are what format 1 hashed.
_FIELDS = {
    Task: ["name", "domain", "episodes", "max_steps", "variables"],
    GridWorld: ["cells", "size", "start", "treasure", "rewards", "hazards", "fire_slots", "slip"],
    BlockDude: ["cells", "size", "start", "exit", "ground", "edges"],
    DudeState: ["position", "facing", "holding", "blocks"],
    MountainCar: ["power", "gravity", "goal"],
}


def format_1_key(experiment: Experiment, settings: jax_settings.Settings) -> str | None:
    """Returns None unless the learner and the domains are built in, under JAX's defaults."""
    built_in = all({type(task), type(task.domain)} <= _FIELDS.keys() for task in experiment.tasks)
    if experiment.learner or not built_in or jax_settings.changed(settings):
        return None
    plans = map(experiment.plan, experiment.by_name.keys() - set(experiment.test))
    if (
        experiment.test
        or not experiment.curricula.is_plain
        or any(plan.in_phases for plan in plans)
    ):
        return None
    parts = [version_of(experiment.planner.learner), experiment.tasks, experiment.final]
    parts += [experiment.seed, experiment.metrics, experiment.agent, experiment.transfer]
    return hashlib.sha256(b"".join(b"%d:%s" % (len(t), t) for t in _tokens(parts))).hexdigest()


def _tokens(value: object) -> Iterator[bytes]:
    parts: list[object]
    if type(value) in _FIELDS:
        parts = [[type(value).__name__], *(getattr(value, name) for name in _FIELDS[type(value)])]
    elif isinstance(value, np.ndarray | np.generic):
        parts = [value.dtype.str, value.shape, value.tobytes()]
    elif isinstance(value, pydantic.BaseModel):
        parts = [*sorted(value.model_dump(exclude_defaults=True).items())]
    elif isinstance(value, list | tuple | dict):
        parts = list(value.items() if isinstance(value, dict) else value)
    else:
        yield repr(value).encode()
        return
    yield b"(%d" % len(parts)
    for part in parts:
        yield from _tokens(part)
