"""The keys under which a store files runs, their agents and their experiment.

A run is a sequence of stages. Its key is a digest of all that its result depends on, so that any
experiment with the same run finds that result. The order and the nesting of the parts below are
fixed by the keys that are already stored.
"""

import functools
import hashlib
import importlib
import secrets
from collections.abc import Callable, Hashable, Mapping, Sequence
from typing import Any, NamedTuple, Protocol, runtime_checkable

import jax

from jaxcur.errors import warn
from jaxcur.storage.fingerprint import Fingerprinter
from jaxcur.storage.migrations import corrections
from jaxcur.storage.names import stored_name
from jaxcur.storage.walker import survey
from jaxcur.xla.device import current_device

Stage = Hashable  # Whatever the caller knows a stage by.
Task = Any  # A `jaxcur.Task`, which this package cannot import.


@runtime_checkable
class HasKeyParts(Protocol):
    """A learner that says what its results depend on. Any other counts with all its attributes."""

    def key_parts(self, task: Task) -> object:
        """Returns the settings, code and libraries that a run in this task depends on."""


@runtime_checkable
class HasAgentLayout(Protocol):
    """A learner whose stored agents may be unreadable even where its results are the same."""

    def agent_layout(self, task: Task) -> object:
        """Returns what else must be equal for a stored agent from this task to be read."""


class TeacherInputs(NamedTuple):
    """What a stage under the default teacher also depends on."""

    version: int
    places: Sequence[tuple[int, ...]]  # Of the listed tasks, in their family.
    every: int  # The steps between the teacher's updates.
    threshold: float
    score: Callable[..., float] | None  # The user's function for an episode's score.


class FinalEvaluationInputs(NamedTuple):
    """The evaluations of the final tasks during a stage, under a budget for all stages."""

    tasks: tuple[Task, ...]
    total_steps: int
    every: int
    episodes: int


class StageInputs(NamedTuple):
    """What one stage depends on, besides its experiment and the stages before it."""

    tasks: tuple[Task, ...]
    length: int
    evaluation: tuple[int, int] | None  # How often, and on how many episodes.
    in_phases: bool  # Whether it is stopped for evaluations. If not, the next six do not count.
    in_steps: bool
    until: float | None
    follows_progress: bool  # Whether progress in evaluations decides which task is drawn.
    keep_agents: bool
    whole: Stage | None  # The stage of which this is the start, and whose schedules it follows.
    final_evaluation: FinalEvaluationInputs | None
    teacher: TeacherInputs | None


class ExperimentInputs(NamedTuple):
    """What all runs of an experiment depend on, and what tells it from other experiments."""

    learner: Any
    learner_version: int
    seed: int
    jax_settings: Mapping[str, object]  # Only the settings that are not at their defaults.
    accelerator: str | None  # Such as "gpu", if the learner trains on one.
    tasks: Sequence[Task]
    files: Mapping[str, Sequence[str]]  # Digests of the files that each task reads, by its name.
    stages: Sequence[Stage]  # Every stage that a curriculum may have, and then the final tasks.
    describe: Callable[[Any], StageInputs]  # For any stage, including the baselines' stages.
    goals: Sequence[str]  # A label for the metrics' targets in each final task.
    repeats: bool


class StoreKeys:
    """The keys of one experiment. The tasks and the learner are read once, when this is made.

    Args:
      inputs: All that the keys depend on.
      with_gymnax: Whether an id such as "Pendulum-v1" also stands for gymnax's environment of that
        name. By default it does if the experiment uses gymnax.

    Attributes:
      experiment: The key of the whole experiment.
      is_lasting: False if some object could not be read. Then no later program gets these keys.
    """

    def __init__(self, inputs: ExperimentInputs, *, with_gymnax: bool | None = None) -> None:
        learner = inputs.learner
        by_task = {task.name: task_inputs(learner, task) for task in inputs.tasks}
        if with_gymnax is None:
            with_gymnax = "gymnax" in survey(by_task, with_gymnax=False).packages
        self.inputs = inputs
        self.with_gymnax = with_gymnax
        self._device = current_device()
        self._sb3 = corrections.sb3_facts(learner, inputs.tasks[0])
        self._stage_digest = functools.cache(self._digest_stage)
        self._task_digests: dict[str, bytes] = {}
        self._layout_digests: dict[str, bytes] = {}

        fingerprinter = Fingerprinter(with_gymnax=with_gymnax)
        common = inputs.learner_version, inputs.seed, dict(inputs.jax_settings)
        for task in inputs.tasks:
            parts = [*by_task[task.name], *corrections.of_task(task), *inputs.files[task.name]]
            self._task_digests[task.name] = fingerprinter.digest([common, parts])
            self._layout_digests[task.name] = fingerprinter.digest(self._agent_layout(task))

        self.is_lasting = not fingerprinter.doubts
        self._salt = b"" if self.is_lasting else secrets.token_bytes(16)
        if not self.is_lasting:
            warn(
                f"store: cannot tell whether {fingerprinter.doubts[0]} has changed, so nothing "
                "stored is used; give the learner or domain a `cache_key`"
            )
        stages = [self._stage_digest(stage, False) for stage in inputs.stages]
        whole = [self._salt, stages, list(inputs.goals), inputs.repeats]
        self.experiment = fingerprinter.digest(whole).hex()

    def key_of(self, run: Sequence[Stage]) -> bytes:
        """Returns the key of the last stage's results, for agents that had the earlier stages."""
        stages = (self._stage_digest(stage, index > 0) for index, stage in enumerate(run))
        return _joined(self._salt, *stages)

    def key_of_agents(self, run: Sequence[Any]) -> bytes:
        """Returns the key of the agents that a run leaves. Each stage has its `tasks`' names."""
        layouts = (self._layout_digests[name] for stage in run for name in stage.tasks)
        return _joined(self.key_of(run), *layouts)

    def counting_gymnax(self) -> "StoreKeys":
        """Returns the same experiment's keys, as they are with `with_gymnax`."""
        return StoreKeys(self.inputs, with_gymnax=True)

    def _agent_layout(self, task: Task) -> object:
        if isinstance(self.inputs.learner, HasAgentLayout):
            return self.inputs.learner.agent_layout(task)
        return corrections.of_agents(self._sb3)

    def _digest_stage(self, stage: Stage, is_carried: bool) -> bytes:
        """`is_carried` says whether the agents come from an earlier stage."""
        plan = self.inputs.describe(stage)
        tasks = plan.tasks
        evaluation = plan.evaluation or ()
        parts: list[object] = [plan.length, *evaluation]
        if plan.in_phases:
            parts = [plan.length, plan.in_steps, *evaluation, plan.until]
            parts += [plan.follows_progress, plan.keep_agents, len(tasks)]
            if plan.whole is not None:
                parts.append(self._stage_digest(plan.whole, False))
            if final := plan.final_evaluation:
                parts += [final.total_steps, final.every, final.episodes]
                tasks += final.tasks
        if teacher := plan.teacher:
            score = Fingerprinter(with_gymnax=self.with_gymnax).digest(teacher.score)
            parts += [teacher.version, teacher.places, teacher.every, teacher.threshold, score]
            parts += corrections.of_scores(plan.tasks, has_function=teacher.score is not None)
        with jax.default_device(self._device):  # The device decides which loop the learner has.
            parts += corrections.of_run(self.inputs.learner, tasks, self._sb3, carried=is_carried)
        if self.inputs.accelerator:
            # Earlier releases multiplied in TF32.
            parts += [self.inputs.accelerator, "full precision"]
        return _joined(repr(parts).encode(), *(self._task_digests[task.name] for task in tasks))


def task_inputs(learner: object, task: Task) -> list[object]:
    """Returns what training or evaluation in this task depends on, whatever its length."""
    libraries = tuple(map(importlib.import_module, task.libraries))
    is_subclass = stored_name(type(task)) != "Task"  # A subclass may have fields of its own.
    return [
        learner.key_parts(task) if isinstance(learner, HasKeyParts) else learner,
        task.name.encode(),
        task.domain,
        # Keys have two places for libraries: one for several, and one for a single library.
        libraries if len(libraries) > 1 else None,
        libraries[0] if len(libraries) == 1 else None,
        task.max_steps,
        task.variables,
        task if is_subclass else None,
    ]


def _joined(*parts: bytes) -> bytes:
    return hashlib.blake2b(b"".join(parts), digest_size=16).digest()
