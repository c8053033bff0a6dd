"""Describes an experiment to `storage`, which makes the keys of its runs."""

import functools

from jaxcur.experiments.identity import file_digests, input_digests
from jaxcur.learners.kinds import version_of
from jaxcur.parallel import jax_settings
from jaxcur.search.planning import Planner
from jaxcur.search.space import Stage, Stages
from jaxcur.storage.keys import (
    ExperimentInputs,
    FinalEvaluationInputs,
    StageInputs,
    StoreKeys,
    TeacherInputs,
)
from jaxcur.teachers.names import VERSION
from jaxcur.teachers.scores import score_function


class TemporaryKeys:
    """Keys that are unique within one experiment, which is enough for a temporary store."""

    experiment = ""

    def key_of(self, run: Stages) -> bytes:
        return "\n".join(f"{stage.name}\t{stage.cutoff}" for stage in run).encode()

    def key_of_agents(self, run: Stages) -> bytes:
        return self.key_of(run)


Keys = StoreKeys | TemporaryKeys


def lasting_keys(
    planner: Planner, settings: jax_settings.Settings, backend: str = "cpu"
) -> StoreKeys:
    """Returns keys that hold all that a result depends on. `backend` is where the workers train."""
    experiment = planner.experiment
    learner = planner.learner
    is_on_card = backend != "cpu" and learner.resources.uses_accelerator
    files = file_digests(experiment.tasks)
    inputs = ExperimentInputs(
        learner=learner,
        learner_version=version_of(learner),
        seed=experiment.seed,
        jax_settings=jax_settings.changed(settings),
        accelerator=backend if is_on_card else None,
        tasks=experiment.tasks,
        files={name: input_digests(digests) for name, digests in files.items()},
        stages=[planner.space.stage(name) for name in (*planner.space.names, *experiment.finals)],
        describe=functools.partial(_stage_inputs, planner),
        goals=[goals.label for goals in experiment.goals_by_final.values()],
        repeats=experiment.space.repeats,
    )
    return StoreKeys(inputs)


def _stage_inputs(planner: Planner, stage: Stage) -> StageInputs:
    plan = planner.plan(stage)
    final_evaluation = teacher = None
    if final := plan.final_evaluation:
        final_evaluation = FinalEvaluationInputs(
            final.tasks, final.total_steps, final.every, final.episodes
        )
    if sampler := plan.sampler:
        teacher = TeacherInputs(
            version=VERSION,
            places=sampler.listing.places,
            every=sampler.every,
            threshold=sampler.threshold,
            score=score_function(sampler.success),
        )
    return StageInputs(
        tasks=plan.tasks,
        length=plan.length,
        evaluation=plan.evaluation,
        in_phases=plan.in_phases,
        in_steps=plan.in_steps,
        until=plan.until,
        follows_progress=plan.teacher,
        keep_agents=plan.keep_agents,
        whole=None if stage == stage.whole else stage.whole,
        final_evaluation=final_evaluation,
        teacher=teacher,
    )
