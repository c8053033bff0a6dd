"""The keys of runs and of experiments."""

import functools
import hashlib
import secrets

import jax

from jaxcur.errors import warn
from jaxcur.experiments.task_files import file_digests, input_digests
from jaxcur.learners.kinds import version_of
from jaxcur.parallel import jax_settings
from jaxcur.search.experiment import SearchExperiment
from jaxcur.search.stage import Stage, Stages
from jaxcur.storage.fingerprint import Fingerprinter
from jaxcur.storage.migrations import corrections
from jaxcur.teachers.names import VERSION
from jaxcur.teachers.scores import score_function
from jaxcur.xla.device import current_device


class Keys:
    """Keys that are unique within one experiment, which is enough for a temporary store."""

    experiment = ""

    def run(self, stages: Stages) -> bytes:
        return "\n".join(f"{stage.name}\t{stage.cutoff}" for stage in stages).encode()

    def agents(self, stages: Stages) -> bytes:
        return self.run(stages)


class LastingKeys(Keys):
    """Keys that hold all that a result depends on. They are taken once, when this is made."""

    def __init__(
        self, experiment: SearchExperiment, settings: jax_settings.Settings, backend: str = "cpu"
    ) -> None:
        """`backend` is that of the workers."""
        self._backend, self._device = backend, current_device()
        learner = experiment.base_learner
        common = version_of(learner), experiment.seed, dict(jax_settings.changed(settings))
        self._planner, self._tasks, self._layouts = experiment.planner, {}, {}
        self._stage = functools.cache(self._stage_digest)
        fingerprinter, files = Fingerprinter(), file_digests(experiment.tasks)
        for task in experiment.tasks:
            parts = [*experiment.dependencies(task), *corrections.of_task(task)]
            parts += input_digests(files[task.name])
            self._tasks[task.name] = fingerprinter.digest([common, parts])
            self._layouts[task.name] = fingerprinter.digest(learner.agent_layout(task))
        self._salt = secrets.token_bytes(16) if fingerprinter.doubts else b""
        for doubt in fingerprinter.doubts[:1]:
            warn(
                f"store: cannot tell whether {doubt} has changed, so nothing stored is used; give "
                "the learner or domain a `cache_key`"
            )
        names = [*experiment.curricula.names, *experiment.finals]
        stages = [self._stage(experiment.curricula.stage(name)) for name in names]
        labels = [goals.label for goals in experiment.goals_by_final.values()]
        whole = [self._salt, stages, labels, experiment.space.repeats]
        self.experiment = fingerprinter.digest(whole).hex()

    def _stage_digest(self, stage: Stage, carried: bool = False) -> bytes:
        """Of what a run of this stage depends on, besides the runs before it."""
        plan = self._planner.plan(stage)
        tasks, evaluation = plan.tasks, plan.evaluation or ()
        parts: list[object] = [plan.length, *evaluation]
        if plan.in_phases:
            parts = [plan.length, plan.in_steps, *evaluation, plan.until]
            parts += [plan.teacher, plan.keep_agents, len(tasks)]
            if stage != stage.whole:  # Its schedules are those of the whole.
                parts.append(self._stage(stage.whole))
            if final := plan.final_evaluation:
                parts += [final.total_steps, final.every, final.episodes]
                tasks += final.tasks
        if sampler := plan.sampler:
            success = Fingerprinter().digest(score_function(sampler.success))
            parts += [VERSION, sampler.listing.places, sampler.every, sampler.threshold, success]
            parts += corrections.of_scores(plan.tasks, has_function=sampler.success is not None)
        learner = self._planner.learner
        with jax.default_device(self._device):  # It decides which loop the learner has.
            parts += corrections.of_run(learner, tasks, carried=carried)
        if self._backend != "cpu" and learner.resources.uses_accelerator:
            parts += [self._backend, "full precision"]  # Earlier releases multiplied in TF32.
        return _digest(repr(parts).encode(), *(self._tasks[task.name] for task in tasks))

    def run(self, stages: Stages) -> bytes:
        return _digest(self._salt, *(self._stage(stage, i > 0) for i, stage in enumerate(stages)))

    def agents(self, stages: Stages) -> bytes:
        layouts = (self._layouts[name] for stage in stages for name in stage.tasks)
        return _digest(self.run(stages), *layouts)


def _digest(*parts: bytes) -> bytes:
    return hashlib.blake2b(b"".join(parts), digest_size=16).digest()
