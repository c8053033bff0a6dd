"""What a worker does: trains a few subtrees of runs, in batches by stage."""

import collections
import contextlib
import dataclasses
import math
import time
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import jax
import numpy as np

from jaxcur.errors import TrainingError
from jaxcur.learners.curves import split_curve
from jaxcur.search.execution.runs import FinishedRuns, TrainedAgents, train_runs
from jaxcur.search.execution.stage_history import StageHistory
from jaxcur.search.experiment import SearchExperiment
from jaxcur.search.metrics import summarize
from jaxcur.search.results.result import OF_THE_STAGE
from jaxcur.search.stage import Run, Stage
from jaxcur.search.store.blocks import Block, pack_curve
from jaxcur.storage.pickles import pickled
from jaxcur.xla.device import is_accelerator

_FINAL_AGENTS = 160  # They fill a call to Sarsa(λ)'s kernel.


class Job(NamedTuple):
    runs: Sequence[Run]
    parents: Mapping[Run, TrainedAgents]  # Those that are not in the job.
    send_back: frozenset[Run]  # The runs whose agents the driver wants.
    curves: bool
    expensive: float  # The seconds of training from which a run's agents are worth storing.
    compile_quickly: bool = False  # As in `Plan`.


class JobResult(NamedTuple):
    blocks: dict[Run, Block]
    agents: dict[Run, TrainedAgents]
    expensive: dict[Run, tuple[bytes, float]]  # Pickled `TrainedAgents`, and their seconds.
    steps: int  # Of learning.
    error: TrainingError | None  # With it, the rest is what had finished.


class Capacity(NamedTuple):
    """Of one worker."""

    job_size: int  # In agents.
    backend: str


def capacity_here(experiment: SearchExperiment) -> Capacity:
    plans = map(experiment.plan, experiment.finals)
    size = min(map(experiment.base_learner.most_agents, plans))
    return Capacity(size, jax.default_backend())


def trains_on_accelerator(experiment: SearchExperiment) -> bool:
    plans = map(experiment.plan, (*experiment.curricula.names, *experiment.finals))
    return is_accelerator() and any(map(experiment.base_learner.uses_accelerator, plans))


def run_job(experiment: SearchExperiment, job: Job) -> JobResult:
    agents: dict[Run | None, TrainedAgents | None] = {None: None, **job.parents}  # type: ignore[dict-item]
    planner = experiment.planner
    parent = {run: planner.parent_of(run) for run in job.runs}
    children = collections.Counter([None, *parent.values(), *job.send_back])
    blocks, expensive, steps, error = dict[Run, Block](), {}, 0, None
    try:
        for runs in _batches(experiment, parent):
            started, stage = time.perf_counter(), runs[0].stage
            parents = [agents[parent[run]] for run in runs]
            plan = dataclasses.replace(planner.plan(stage), compile_quickly=job.compile_quickly)
            trained = train_runs(experiment, runs, parents, plan)
            seconds = (time.perf_counter() - started) / len(runs)
            if planner.shorter(stage):
                steps -= sum(int(p.history.steps.sum()) for p in parents if p and p.history)
            for finished in trained:
                new = _blocks(experiment, finished, job.curves)
                blocks.update(zip(finished.runs, new, strict=True))
                steps += int(finished.curve.actions.sum(dtype=np.int64))
                if not stage.is_final:
                    agents.update(zip(finished.runs, finished.trained, strict=True))
            for run in runs:
                if seconds >= job.expensive and run in agents:
                    with contextlib.suppress(Exception):  # An agent need not be picklable.
                        expensive[run] = pickled(agents[run]), seconds
                children[parent[run]] -= 1
                if not children[parent[run]]:
                    del agents[parent[run]]
    except TrainingError as failure:
        error = failure
    wanted = {run: each for run in job.send_back if (each := agents.get(run))}
    return JobResult(blocks, wanted, expensive, steps, error)


def _batches(experiment: SearchExperiment, parent: Mapping[Run, Run | None]) -> Iterator[list[Run]]:
    """Groups the runs that can train together, with parents first.

    Final tasks have no children, so those of all depths share a batch. On a CPU it goes as soon
    as it is large enough, which frees its parents' agents.
    """

    def kind(run: Run) -> tuple[Stage, str, int, int]:
        seeds = experiment.planner.seed_name(run.stages) if experiment.space.repeats else ""
        return run.stage, seeds, run.trials.start, run.trials.stop

    sources, finals_after, ready = (collections.defaultdict[Any, list[Run]](list) for _ in range(3))
    on_cpu = not trains_on_accelerator(experiment)
    for run, before in parent.items():
        if not run.stage.is_final:
            sources[depth_of(run), kind(run)].append(run)
        elif before in parent:
            finals_after[before].append(run)
        elif before is None and on_cpu:
            yield [run]  # Its loop then compiles while another worker compiles the sources'.
        else:
            ready[kind(run)].append(run)
    enough = _FINAL_AGENTS if on_cpu else math.inf
    for _, batch in sorted(sources.items()):
        yield batch
        for final in (final for run in batch for final in finals_after[run]):
            waiting = ready[key := kind(final)]
            waiting.append(final)
            if len(waiting) * len(final.trials) >= enough:
                yield ready.pop(key)
    yield from (batch for _, batch in sorted(ready.items()))


def depth_of(run: Run) -> tuple[float, float]:
    """Returns a key by which every run sorts after its parent."""
    return len(run.stages), run.stage.share


def _blocks(experiment: SearchExperiment, finished: FinishedRuns, with_curves: bool) -> list[Block]:
    (run, *_), trained, curve = finished
    plan, goals = experiment.planner.plan(run.stage), experiment.goals_of(run.stage.name)
    summary = summarize(curve, goals) if goals else curve.actions.sum(1, dtype=np.float64)[None]
    if goals and plan.final_evaluation:
        history = StageHistory.joined([each.history for each in trained if each.history])
        curve = history.final_curve(plan.final_evaluation)._replace(diverged=curve.diverged)
        own, summary = summary, summarize(curve, goals)
        summary[OF_THE_STAGE] = own[OF_THE_STAGE]
    count = len(finished.runs)
    summaries = summary.reshape(len(summary), count, -1).swapaxes(0, 1).copy()
    with_curves |= plan.in_phases  # Those curves are short, and expensive to train again.
    curves = map(pack_curve, split_curve(curve, count)) if with_curves else [None] * count
    label = goals.label if goals else ""
    return [Block(run.trials, *each, label) for each in zip(summaries, curves, strict=True)]
