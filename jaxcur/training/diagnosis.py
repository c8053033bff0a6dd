"""Says where a run has got to, and what to try next."""

from jaxcur.experiments.experiment import Experiment
from jaxcur.teachers.names import PLAIN, TAUGHT
from jaxcur.teachers.sampler import TaskSampler
from jaxcur.teachers.status import status_of
from jaxcur.training.record import RunRecord
from jaxcur.training.settings import CannotExplore, explorer_for
from jaxcur.training.team import Team


def diagnosis(experiment: Experiment, team: Team, record: RunRecord) -> str:
    """Returns the `explanation` of a run that has ended and has chosen its agent."""
    if record.diverged:
        return "The weights diverged; lower the step size."
    teacher = team.agents[record.winner].teacher
    has_plain_won = record.winner == PLAIN and TAUGHT in record.agents
    if record.solved_at is not None:
        if has_plain_won:
            return "Plain training solved it, so the easier variants may not be needed."
        return _teachers_status(teacher, record)
    if has_plain_won and not record.is_flat:
        family = experiment.family.family
        # In a target of many tasks, the status says which of them are lost.
        parts = [] if family.target.is_one_task else [_teachers_status(teacher, record)]
        parts += [_trend(record), "With --teacher=none, plain training gets all the steps."]
        if family.is_ordered.any():
            parts.append("Variants help only if what wins in them also wins in the final task.")
        return " ".join(parts)
    if team.exploration:
        stuck = team.exploration.explanation(record.exploration, record.exploration_steps)
        if stuck:
            return stuck
    said = _teachers_status(team.first.teacher if record.winner == PLAIN else teacher, record)
    # A learner that cannot imitate never explores, so that needs no explanation.
    explorer = explorer_for(experiment)
    if team.is_race and isinstance(explorer, CannotExplore) and explorer.is_about_tasks:
        said += f" It did not explore, because that {explorer.reason}."
    return said


def _teachers_status(teacher: TaskSampler, record: RunRecord) -> str:
    history, is_unsolved = teacher.teacher.history, record.solved_at is None
    if teacher.scores_returns and history.family.size == 1 and is_unsolved:
        # Scores that only rescale one task's returns say nothing more than the returns do.
        if _is_rising(record):
            return _trend(record)
        return f"{_trend(record)} Easier variants, or other settings under [agent], may help."
    status = status_of(
        history, knows_wins=teacher.knows_wins, counts_successes=teacher.counts_successes
    )
    if teacher.scores_returns:
        return (
            f"{status.explanation} These scores come from returns; for a clearer signal, set "
            "success under [metrics]."
        )
    if status.is_won and is_unsolved:
        return f"{status.explanation} Its return needs more steps, or a lower threshold."
    return status.explanation


def _is_rising(record: RunRecord) -> bool:
    steps, returns = record.curve
    return bool(steps[returns.argmax()] > 0.75 * record.steps)


def _trend(record: RunRecord) -> str:
    if _is_rising(record):
        return "Its best evaluation was in the last quarter of the run, so more steps may help."
    return "The last quarter of the run gave no better evaluation."
