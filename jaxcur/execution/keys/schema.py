"""The keys of runs and of experiments."""

import hashlib
import secrets
import sys

import jax

from jaxcur.curricula.run import Names
from jaxcur.domains.blockdude import BlockDude, DudeState
from jaxcur.domains.gridworld import GridWorld
from jaxcur.domains.gymnax_adapter import Gymnax
from jaxcur.domains.mountaincar import MountainCar
from jaxcur.domains.task import Task, VariableSettings
from jaxcur.errors import warn
from jaxcur.execution import jax_settings
from jaxcur.execution.keys.fingerprint import Fields, Fingerprinter
from jaxcur.experiments.experiment import Experiment
from jaxcur.learners.kinds import version_of
from jaxcur.learners.plan import Evaluation
from jaxcur.learners.protocol import PlannedLearner

# Listed by hand, so that a new field changes no key by accident.
FIELDS: Fields = {
    GridWorld: ["cells", "size", "start", "treasure", "rewards", "hazards", "fire_slots", "slip"],
    BlockDude: ["cells", "size", "start", "exit", "ground", "edges"],
    DudeState: ["position", "facing", "holding", "blocks"],
    MountainCar: ["power", "gravity", "goal"],
    Gymnax: ["env", "params"],
    VariableSettings: ["range", "width"],
    Evaluation: ["every", "episodes"],
}


class Keys:
    """Keys that are unique within one experiment, which is enough for a temporary store."""

    experiment = ""

    def run(self, names: Names) -> bytes:
        return "\n".join(names).encode()

    def agents(self, names: Names) -> bytes:
        return self.run(names)


class LastingKeys(Keys):
    """Keys that hold all that a result depends on. They are taken once, when this is made."""

    def __init__(self, experiment: Experiment, settings: jax_settings.Settings) -> None:
        learner = experiment.active_learner
        common = version_of(learner), experiment.seed, dict(jax_settings.changed(settings))
        self._stages, self._layouts = {}, {}
        fingerprinter = Fingerprinter(FIELDS)
        for stage in (*experiment.space.names, experiment.final):
            self._stages[stage] = fingerprinter.digest([common, stage_parts(experiment, stage)])
            task = experiment.task_of(stage)
            layout = learner.agent_layout(task) if isinstance(learner, PlannedLearner) else None
            self._layouts[stage] = fingerprinter.digest(layout)
        self._salt = secrets.token_bytes(16) if fingerprinter.doubts else b""
        for doubt in fingerprinter.doubts[:1]:
            warn(
                f"store: cannot tell whether {doubt} has changed, so nothing stored is used; give "
                "the learner or domain a `cache_key`"
            )
        whole = [self._salt, list(self._stages.values()), experiment.goals.label]
        self.experiment = fingerprinter.digest(whole).hex()

    def run(self, names: Names) -> bytes:
        parts = b"".join(map(self._stages.__getitem__, names))
        return hashlib.blake2b(self._salt + parts, digest_size=16).digest()

    def agents(self, names: Names) -> bytes:
        parts = b"".join(map(self._layouts.__getitem__, names))
        return hashlib.blake2b(self.run(names) + parts, digest_size=16).digest()


def stage_parts(experiment: Experiment, stage: str) -> list[object]:
    """Returns what a run of this stage depends on, besides the runs before it."""
    learner, task, plan = (
        experiment.active_learner,
        experiment.task_of(stage),
        experiment.plan(stage),
    )
    return [
        learner.dependencies(task) if isinstance(learner, PlannedLearner) else learner,
        task.name.encode(),
        task.domain,
        (jax, sys.modules["gymnax"]) if isinstance(task.domain, Gymnax) else None,
        task.max_steps,
        task.variables,
        plan.episodes,
        plan.evaluation,
        # A subclass may have fields of its own.
        None if type(task) is Task else task,
    ]
