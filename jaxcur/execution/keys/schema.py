"""The keys of runs and of experiments."""

import functools
import hashlib
import secrets
import sys

import jax

from jaxcur.curricula.run import Names
from jaxcur.curricula.stage import uncut
from jaxcur.domains.blockdude import BlockDude, DudeState
from jaxcur.domains.gridworld import GridWorld
from jaxcur.domains.gymnasium.domain import Gymnasium
from jaxcur.domains.gymnax_adapter import Gymnax
from jaxcur.domains.minigrid.domain import MiniGrid
from jaxcur.domains.mountaincar import MountainCar
from jaxcur.domains.task import Task, VariableSettings
from jaxcur.errors import warn
from jaxcur.execution import jax_settings
from jaxcur.execution.keys.fingerprint import Fields, Fingerprinter
from jaxcur.experiments.experiment import Experiment
from jaxcur.learners.kinds import version_of
from jaxcur.learners.plan import PhasedPlan
from jaxcur.learners.protocol import PlannedLearner

# Listed by hand, so that a new field changes no key by accident.
FIELDS: Fields = {
    GridWorld: ["cells", "size", "start", "treasure", "rewards", "hazards", "fire_slots", "slip"],
    BlockDude: ["cells", "size", "start", "exit", "ground", "edges"],
    DudeState: ["position", "facing", "holding", "blocks"],
    MountainCar: ["power", "gravity", "goal"],
    Gymnax: ["env", "params", "arguments"],
    Gymnasium: ["env", "arguments", "wrappers"],
    VariableSettings: ["range", "width"],
    MiniGrid: ["training", "unseen"],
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
        self._experiment, self._tasks, self._layouts = experiment, {}, {}
        self._stage = functools.cache(self._stage_digest)
        fingerprinter = Fingerprinter(FIELDS)
        for task in experiment.tasks:
            self._tasks[task.name] = fingerprinter.digest([common, task_parts(experiment, task)])
            layout = learner.agent_layout(task) if isinstance(learner, PlannedLearner) else None
            self._layouts[task.name] = fingerprinter.digest(layout)
        self._salt = secrets.token_bytes(16) if fingerprinter.doubts else b""
        for doubt in fingerprinter.doubts[:1]:
            warn(
                f"store: cannot tell whether {doubt} has changed, so nothing stored is used; give "
                "the learner or domain a `cache_key`"
            )
        stages = list(map(self._stage, [*experiment.curricula.names, *experiment.finals]))
        labels = [goals.label for goals in experiment.goals_by_final.values()]
        whole = [self._salt, stages, labels, experiment.space.repeats]
        self.experiment = fingerprinter.digest(whole).hex()

    def _stage_digest(self, stage: str) -> bytes:
        """Of what a run of this stage depends on, besides the runs before it."""
        plan, tasks = self._experiment.plan(stage), self._experiment.tasks_of(stage)
        parts: list[object]
        if isinstance(plan, PhasedPlan):
            parts = [plan.length, plan.in_steps, plan.every, plan.evaluation_episodes, plan.until]
            parts += [plan.teacher, plan.keep_agents, len(tasks)]
            if uncut(stage) != stage:  # Its schedules are those of the whole.
                parts.append(self._stage(uncut(stage)))
            if watch := plan.watch:
                parts += [watch.total_steps, watch.every, watch.episodes]
                tasks += watch.tasks
        else:
            parts = [plan.episodes, *(plan.evaluation or ())]
        return _digest(repr(parts).encode(), *(self._tasks[task.name] for task in tasks))

    def run(self, names: Names) -> bytes:
        return _digest(self._salt, *map(self._stage, names))

    def agents(self, names: Names) -> bytes:
        tasks = (task for stage in names for task in self._experiment.tasks_of(stage))
        return _digest(self.run(names), *(self._layouts[task.name] for task in tasks))


def _digest(*parts: bytes) -> bytes:
    return hashlib.blake2b(b"".join(parts), digest_size=16).digest()


def task_parts(experiment: Experiment, task: Task) -> list[object]:
    """Returns what training or evaluation in this task depends on, whatever its length."""
    learner = experiment.active_learner
    return [
        learner.dependencies(task) if isinstance(learner, PlannedLearner) else learner,
        task.name.encode(),
        task.domain,
        (jax, sys.modules["gymnax"]) if isinstance(task.domain, Gymnax) else None,
        sys.modules["gymnasium"] if isinstance(task.domain, Gymnasium) else None,
        task.max_steps,
        task.variables,
        # A subclass may have fields of its own.
        None if type(task) is Task else task,
    ]
