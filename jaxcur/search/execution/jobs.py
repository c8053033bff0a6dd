"""What a worker does: groups a job's runs by stage, and hands each group to the learner."""

import collections
import contextlib
import functools
import math
import time
from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

import numpy as np

from jaxcur.envs.task import Task
from jaxcur.errors import TrainingError
from jaxcur.learners.curves import Curve, CurveFault, split_curve
from jaxcur.learners.protocol import Agents
from jaxcur.learners.session import (
    AgentError,
    Parent,
    SessionStart,
    TrainedBatch,
    cause_of,
    training_error,
    trial_seeds,
)
from jaxcur.learners.whole_stage import train_whole_stage
from jaxcur.parallel import jax_settings
from jaxcur.search.execution.stage_loop import StageHistory, StageLoop
from jaxcur.search.metrics import OF_THE_STAGE, summarize
from jaxcur.search.planning import Planner, StagePlan
from jaxcur.search.space import Run, Stage, describe
from jaxcur.search.store import Block, pack_curve
from jaxcur.storage.pickles import pickled
from jaxcur.teachers.sampler import TaskSampler
from jaxcur.xla.device import current_device, is_accelerator

_FINAL_AGENTS = 160  # They fill a call to Sarsa(λ)'s kernel.

_Kind = tuple[Stage, str, int, int]  # A run's stage, the name of its seeds and its trials.
_Batch = list[Run]  # Of one kind, as a learner's session takes them.
_Parentage = Mapping[Run, Run | None]  # The parent of each of a job's runs.


class TrainedAgents(NamedTuple):
    """The agents at the end of a run. Stores hold it pickled: keep the order."""

    agents: Agents
    diverged: np.ndarray  # [trials] in that run or in one before it
    history: StageHistory | None = None  # If its plan had phases.


Parents = Sequence[TrainedAgents | None]


class FinishedRuns(NamedTuple):
    """Runs that have trained together."""

    runs: Sequence[Run]
    trained: Sequence[TrainedAgents]
    curve: Curve  # The first run's trials, then the second's, and so on.


def train_runs(
    planner: Planner,
    runs: Sequence[Run],
    parents: Parents,
    plan: StagePlan,
    *,
    compile_quickly: bool = False,
) -> list[FinishedRuns]:
    """Trains runs that have the same stage, trials and `seed_name`.

    Args:
      planner: Of the experiment.
      runs: The runs to train.
      parents: For each run, the agents that it starts from. None stands for untrained agents.
      plan: Of the runs' stage. A plan without phases is one call to the learner, and any other plan
        goes through a `StageLoop`.
      compile_quickly: Whether there is too little to train to repay a slow compilation.

    Raises:
      TrainingError: If the learner raises an error. It names the curriculum and the trial.
    """
    size = len(runs) if _train_as_one_batch(planner, plan) else 1
    finished = list[FinishedRuns]()
    for first in range(0, len(runs), size):
        batch, batch_parents = runs[first : first + size], parents[first : first + size]
        try:
            if plan.in_phases:
                loop = loop_for(planner, batch[0], batch_parents, plan)
                batches = loop.run()
                finished += _finished(batch, batches, loop.history.split(len(batch)))
            else:
                batches = train_whole_stage(
                    planner.experiment.active_learner,
                    plan.whole_stage(compile_quickly=compile_quickly),
                    _for_learner(batch_parents),
                    _seeds(planner, batch[0]),
                )
                finished += _finished(batch, batches, [None] * len(batch))
        except (AgentError, CurveFault) as error:
            item, trial = divmod(error.agent, len(batch[0].trials))
            cause = cause_of(error)
            raise _failure(batch[item], trial, cause) from cause
        except Exception as error:  # The learner is the user's code.
            raise _failure(batch[0], 0, error) from error
    return finished


def _train_as_one_batch(planner: Planner, plan: StagePlan) -> bool:
    if not plan.in_phases:
        return True
    resources = planner.learner.resources
    return resources.batches_runs or resources.runs_side_by_side() > 1


def _for_learner(parents: Parents) -> list[Parent | None]:
    return [parent and Parent(parent.agents, parent.diverged) for parent in parents]


def _seeds(planner: Planner, run: Run) -> np.ndarray:
    return trial_seeds(planner.experiment.seed, planner.seed_name(run.stages), run.trials)


def loop_for(planner: Planner, run: Run, parents: Parents, plan: StagePlan) -> StageLoop:
    """Returns the loop that takes each of `parents` through this run's stage and trials."""
    # Schedules are the same in a final task that is cut short.
    lengths = np.full(len(parents) * len(run.trials), planner.plan(run.stage.whole).length)
    history = StageHistory.joined([_history(planner, run, parent, plan) for parent in parents])
    if plan.final_evaluation and run.stage.is_final:
        lengths -= history.earlier_steps
    seeds = _seeds(planner, run)
    samplers = [
        TaskSampler(plan.sampler, int(s[0])) for _ in parents for s in seeds if plan.sampler
    ]
    start = SessionStart(
        plan=plan,
        parents=_for_learner(parents),
        seeds=seeds,
        lengths=lengths,
        buffers=[sampler.buffer for sampler in samplers] or None,
    )

    @functools.cache
    def evaluation_seeds(task: Task) -> np.ndarray:
        seeds = trial_seeds(planner.experiment.seed, f"\n{task.name}", run.trials)
        return np.tile(seeds, (len(parents), 1))

    return StageLoop(planner.learner.session(start), plan, history, evaluation_seeds, samplers)


def _history(
    planner: Planner, run: Run, parent: TrainedAgents | None, plan: StagePlan
) -> StageHistory:
    last = parent.history if parent else None
    if last and plan.final_evaluation and run.stage.is_final:
        row = planner.experiment.finals.index(run.stage.name)
        last = last._replace(final_evaluations=last.final_evaluations[:, [row]])
    return StageHistory.entering(plan, len(run.trials), last)


def _finished(
    runs: Sequence[Run], batches: Sequence[TrainedBatch], histories: Sequence[StageHistory | None]
) -> Iterator[FinishedRuns]:
    for items, agents, curve in batches:
        rows = zip(items, agents, curve.diverged.reshape(len(items), -1), strict=True)
        trained = [
            TrainedAgents(trials, diverged, histories[item]) for item, trials, diverged in rows
        ]
        yield FinishedRuns([runs[item] for item in items], trained, curve)


def evaluate_everywhere(planner: Planner, run: Run, trained: TrainedAgents) -> np.ndarray:
    """Returns [tasks, trials] for the agents at the end of a run, evaluated on each task."""
    learner = planner.learner
    agents = np.arange(len(run.trials))
    idle = StagePlan(tasks=planner.tasks_of(run.stage), length=1, in_steps=True)
    seeds = trial_seeds(planner.experiment.seed, "", run.trials)
    parent = Parent(*trained[:2])
    start = SessionStart(idle, [parent], seeds, np.ones_like(agents), evaluates_only=True)
    session = learner.session(start)
    episodes = learner.evaluation_episodes
    return np.array(
        [session.evaluate(t, agents, seeds, episodes(t)) for t in planner.experiment.tasks]
    )


def _failure(run: Run, trial: int, cause: BaseException | None) -> TrainingError:
    curriculum = describe(tuple(stage.name for stage in run.stages if not stage.is_final))
    place = f"curriculum {curriculum}; task {run.stage.name!r}; trial {run.trials[trial]}"
    return training_error(place, "the learner", cause)


class Job(NamedTuple):
    """Some runs for one worker. A run's parent is among the runs or in `parents`."""

    runs: Sequence[Run]
    parents: Mapping[Run, TrainedAgents]  # The agents of the parents that are not in the job.
    send_back: frozenset[Run]  # The runs whose agents the driver wants.
    curves: bool  # Whether the driver wants the learning curves.
    expensive: float  # The seconds of training from which a run's agents are worth storing.
    compile_quickly: bool = False  # As in `WholeStage`.


class JobResult(NamedTuple):
    """What a worker sends back."""

    blocks: dict[Run, Block]
    agents: dict[Run, TrainedAgents]
    expensive: dict[Run, tuple[bytes, float]]  # Pickled `TrainedAgents`, and their seconds.
    steps: int  # Of learning.
    error: TrainingError | None  # After an error, the other fields hold what had finished.


class Capacity(NamedTuple):
    """What one worker can take."""

    job_size: int  # In agents.
    backend: str


def capacity_here(planner: Planner) -> Capacity:
    plans = (planner.plan(name).for_learner for name in planner.experiment.finals)
    size = min(map(planner.learner.resources.job_size, plans))
    return Capacity(size, current_device().platform)


def run_job(planner: Planner, job: Job) -> JobResult:
    """Trains a job's runs, parents first, and drops each run's agents once nothing needs them."""
    agents: dict[Run | None, TrainedAgents | None] = {None: None, **job.parents}  # type: ignore[dict-item]
    parent = {run: run.parent for run in job.runs}
    children = collections.Counter([None, *parent.values(), *job.send_back])
    blocks: dict[Run, Block] = {}
    expensive: dict[Run, tuple[bytes, float]] = {}
    steps, error = 0, None
    try:
        for batches in _rounds(planner, parent):
            started = time.perf_counter()
            runs = [run for batch in batches for run in batch]
            parents = [[agents[parent[run]] for run in batch] for batch in batches]
            trained = _train_together(planner, batches, parents, job.compile_quickly)
            seconds = (time.perf_counter() - started) / len(runs)
            for finished in trained:
                new = _blocks(planner, finished, job.curves)
                blocks.update(zip(finished.runs, new, strict=True))
                steps += int(finished.curve.actions.sum(dtype=np.int64))
                if not finished.runs[0].stage.is_final:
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
    wanted = {run: kept for run in job.send_back if (kept := agents.get(run))}
    return JobResult(blocks, wanted, expensive, steps, error)


def _train_together(
    planner: Planner,
    batches: Sequence[_Batch],
    parents: Sequence[Parents],
    compile_quickly: bool,
) -> list[FinishedRuns]:
    """Trains each batch in a thread of its own, so that their calls to the device are joined."""
    finished = [list[FinishedRuns]() for _ in batches]

    def train(index: int) -> None:
        plan = planner.plan(batches[index][0].stage)
        finished[index] = train_runs(
            planner, batches[index], parents[index], plan, compile_quickly=compile_quickly
        )

    if len(batches) == 1:
        train(0)
    else:
        jax_settings.run_together([functools.partial(train, i) for i in range(len(batches))])
    return [runs for of_batch in finished for runs in of_batch]


def _rounds(planner: Planner, parent: _Parentage) -> Iterator[Sequence[_Batch]]:
    """Yields the batches that are to train together, with parents first."""
    if planner.learner.resources.runs_side_by_side() > 1:
        return _by_level(planner, parent)
    if is_accelerator():
        return ([batch] for batches in _by_level(planner, parent) for batch in batches)
    return ([batch] for batch in _freeing_agents_early(planner, parent))


def _by_level(planner: Planner, parent: _Parentage) -> Iterator[list[_Batch]]:
    """Yields all source tasks at each level of the job's tree, and last all of its final tasks."""

    def level(run: Run | None) -> int:
        return 1 + level(parent[run]) if run and run in parent else 0

    levels: dict[float, dict[_Kind, _Batch]] = collections.defaultdict(dict)
    for run in parent:
        by_kind = levels[math.inf if run.stage.is_final else level(run)]
        by_kind.setdefault(_kind(planner, run), []).append(run)
    for _, batches in sorted(levels.items()):
        yield [batch for _, batch in sorted(batches.items())]


def _freeing_agents_early(planner: Planner, parent: _Parentage) -> Iterator[_Batch]:
    """The order for a CPU, whose caches favour few agents at a time.

    Final tasks have no children, so those of all depths share a batch. That batch goes as soon as
    it is large enough, which frees its parents' agents.
    """
    sources: dict[tuple[int, _Kind], _Batch] = collections.defaultdict(list)  # By depth and kind.
    finals_after: dict[Run | None, _Batch] = collections.defaultdict(list)
    ready: dict[_Kind, _Batch] = collections.defaultdict(list)  # Final tasks with trained parents.
    for run, before in parent.items():
        if not run.stage.is_final:
            sources[len(run.stages), _kind(planner, run)].append(run)
        elif before in parent:
            finals_after[before].append(run)
        elif before is None:
            yield [run]  # Its loop then compiles while another worker compiles the sources'.
        else:
            ready[_kind(planner, run)].append(run)
    for _, batch in sorted(sources.items()):
        yield batch
        for final in (final for run in batch for final in finals_after[run]):
            waiting = ready[key := _kind(planner, final)]
            waiting.append(final)
            if len(waiting) * len(final.trials) >= _FINAL_AGENTS:
                yield ready.pop(key)
    yield from (batch for _, batch in sorted(ready.items()))


def _kind(planner: Planner, run: Run) -> _Kind:
    seeds = planner.seed_name(run.stages) if planner.space.repeats else ""
    return run.stage, seeds, run.trials.start, run.trials.stop


def _blocks(planner: Planner, finished: FinishedRuns, with_curves: bool) -> list[Block]:
    """Returns the results of each run: its metrics in a final task, and otherwise its steps."""
    (run, *_), trained, curve = finished
    plan = planner.plan(run.stage)
    goals = planner.experiment.goals_by_final.get(run.stage.name)
    summary = summarize(curve, goals) if goals else curve.actions.sum(1, dtype=np.float64)[None]
    if goals and plan.final_evaluation:
        history = StageHistory.joined([agents.history for agents in trained if agents.history])
        curve = history.final_curve(plan.final_evaluation)._replace(diverged=curve.diverged)
        of_stage = summary
        summary = summarize(curve, goals)
        summary[OF_THE_STAGE] = of_stage[OF_THE_STAGE]
    count = len(finished.runs)
    summaries = summary.reshape(len(summary), count, -1).swapaxes(0, 1).copy()
    with_curves |= plan.in_phases  # Those curves are short, and expensive to train again.
    curves = map(pack_curve, split_curve(curve, count)) if with_curves else [None] * count
    label = goals.label if goals else ""
    return [Block(run.trials, *pair, label) for pair in zip(summaries, curves, strict=True)]
