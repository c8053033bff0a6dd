"""Says how long a run on a budget of steps will take, before it starts."""

import time

import numpy as np

from jaxcur.experiments.experiment import Experiment
from jaxcur.learners.session import NEVER, Session, SessionStart, trial_seeds
from jaxcur.progress_bars import say
from jaxcur.search.execution.evaluator import Evaluator
from jaxcur.search.planning import Planner, StagePlan, most_steps_in
from jaxcur.xla.device import on_cpu

_SECONDS_TO_MEASURE = 0.1
_EPISODES_TO_MEASURE = 10


def seconds_per_step(planner: Planner) -> float | None:
    """Times one job's agents in the final task, with their evaluations. None if not in steps."""
    experiment = planner.experiment
    learner = planner.learner
    plan = planner.plan(experiment.finals[0])
    if not plan.in_phases:
        return None
    agents = min(learner.resources.job_size(plan), experiment.trials)
    seeds = trial_seeds(0, "", range(agents))
    lengths = np.full(agents, plan.length)
    say("compiling and timing the learner")
    session = learner.session(SessionStart(plan, [None], seeds, lengths))
    evaluating = _evaluation_seconds(session, plan) / plan.length
    return (_learning_seconds(session, learner.rollout_steps) + evaluating) / agents


def _learning_seconds(session: Session, more: int) -> float:
    """Returns the seconds that one step of every agent takes. `more` is the first call's steps."""
    agents = len(session.start.lengths)
    length = session.start.plan.length
    tasks = session.start.all_tasks_alike()
    done = 0
    rates = list[tuple[float, float]]()
    # The first call compiles, and the second may too.
    while len(rates) < 3 or (rates[-1][1] < _SECONDS_TO_MEASURE and done < length):
        started = time.perf_counter()
        done = done + more
        session.advance(np.full(agents, done), np.full(agents, NEVER), tasks)
        seconds = time.perf_counter() - started
        rates.append((seconds / more, seconds))
        more *= 2 if seconds < _SECONDS_TO_MEASURE else 1
    return min(rate for rate, _ in rates)


def _evaluation_seconds(session: Session, plan: StagePlan) -> float:
    """Estimates the seconds of all of a plan's evaluations, from a few untrained episodes."""
    seeds = session.start.seeds
    assert plan.evaluation
    episodes, final = plan.evaluation.episodes, plan.final_evaluation
    count = episodes * len(plan.eval_steps) + (
        final.episodes * len(final.eval_steps) if final else 0
    )
    few = min(episodes, _EPISODES_TO_MEASURE)
    for _ in range(2):  # The first call compiles.
        started = time.perf_counter()
        session.evaluate(plan.tasks[0], np.arange(len(seeds)), seeds, few)
    return (time.perf_counter() - started) * count / few


def seconds_per_curriculum(planner: Planner) -> float:
    """Estimates the seconds on one core for a curriculum whose prefix is trained already."""
    experiment = planner.experiment
    with on_cpu():
        rate = seconds_per_step(planner)
    if rate:
        return rate * experiment.trials * trial_steps(experiment, 1)
    sample = planner.space.extensions(())[:8] or [()]
    for _ in range(2):  # The first round compiles.
        with Evaluator(experiment, workers=1, device="cpu") as evaluator:
            started = time.perf_counter()
            evaluator.scores(sample)
    return (time.perf_counter() - started) / len(sample)


def trial_steps(experiment: Experiment, stages: float) -> float:
    """The most steps in a trial of the final tasks after so many average source tasks."""
    steps = {task.name: most_steps_in(task) for task in experiment.tasks}
    if experiment.total_steps:
        return experiment.total_steps * len(experiment.finals)
    sources = np.mean([steps[name] for name in experiment.sources] or [0])
    return stages * float(sources) + sum(steps[name] for name in experiment.finals)


def announce(evaluator: Evaluator, search_seconds: float | None = None, **steps: float) -> None:
    """Prints an estimate of the time above the evaluator's bar, if it has one.

    Args:
      evaluator: Its learner is timed for a moment.
      search_seconds: The time limit of the part that is named `the_search`.
      **steps: The most learning steps of each part of the work, by the part's name.
    """
    if not evaluator.bar:
        return
    try:
        with evaluator.in_driver():
            rate = seconds_per_step(evaluator.planner)
    except Exception:  # Training meets the same fault in the learner, and says where.
        return
    if rate:
        by_part = {name: count * rate / evaluator.cores for name, count in steps.items() if count}
        if search_seconds:
            by_part["the_search"] = min(by_part["the_search"], search_seconds)
        parts = [f"{duration(seconds)} for {_in_words(name)}" for name, seconds in by_part.items()]
        detail = f": {', '.join(parts)}" if parts[1:] else ""
        evaluator.bar.say(
            f"Estimated time on {evaluator.cores} workers: up to {duration(sum(by_part.values()))}"
            f"{detail}. Promotion and stored results shorten it."
        )


def _in_words(name: str) -> str:
    return name.replace("held_out", "held-out").replace("_", " ")


def duration(seconds: float) -> str:
    for unit, size in [("days", 86400), ("hours", 3600), ("minutes", 60)]:
        if seconds >= 2 * size:
            return f"{seconds / size:,.0f} {unit}"
    return f"{max(2, seconds):.0f} seconds"
