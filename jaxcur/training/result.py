"""What `jaxcur train` returns, and its report."""

import dataclasses
import math
import os
import pickle
import tempfile
from pathlib import Path
from typing import Any

from jaxcur.errors import InputError
from jaxcur.experiments.experiment import Experiment
from jaxcur.files import output_folder, write_bytes
from jaxcur.learners.actors import Actor
from jaxcur.learners.interface import (
    SavesPolicies,
    own_network_of,
    policy_saver,
)
from jaxcur.learners.loading import load_policy
from jaxcur.parallel.processes import SpareProcesses
from jaxcur.stats import Interval
from jaxcur.teachers.history import History
from jaxcur.training.comparison import TeacherComparison, agents_table
from jaxcur.training.folder import FIGURES, POLICY

_WRITE_FIGURE = "jaxcur.training.run_figures:write_figure"


@dataclasses.dataclass(frozen=True, repr=False, kw_only=True)
class Training(TeacherComparison):
    """The result of `train`. It prints as a verdict, after tables if there are several runs.

    The agent and the history are those of the `first` run, which is the first teacher's first
    trial. The members that compare runs are inherited from `TeacherComparison`.

    Attributes:
      final: The name of the final task.
      goals: The metrics' settings with their defaults, such as `goals.threshold`.
      total_steps: The budget of each run.
      keep_going: Whether solved runs went on to the end of the budget.
      teachers: For each teacher's name, a list with the `RunRecord` of each trial.
      experiment: The experiment as it was trained, with its budget and defaults filled in.
      history: Which tasks the chosen agent's teacher picked over time, and their scores.
      agent_file: The contents of the agent's file: a policy, or a pickle of a user's own agent.
      best_run: The name of the run, such as "auto-0", whose agent is at the top of `out`.
      command: How to repeat this training, as the report gives it.
      device: Where the agents were trained: "cpu" or "gpu".
    """

    experiment: Experiment
    history: History
    agent_file: bytes
    best_run: str
    command: str
    device: str

    @property
    def return_bounds(self) -> Interval:
        """The least and the greatest return of an episode in the final task."""
        return self.experiment.return_bounds[self.final]

    def policy(self, *, seed: int | None = 0, deterministic: bool | None = None) -> Actor:
        """Opens the first run's chosen agent, as `load_policy` opens a file.

        Args:
          seed: The seed from which the policy draws its actions. With None, the draws differ every
            time.
          deterministic: Whether to take the most likely action. By default, the policy acts as it
            did in evaluation.

        Returns:
          A callable from an observation, or a batch of them, to an action or a batch of actions.
          Call its `reset()` at the start of each episode.

        Raises:
          InputError: If the learner is your own. Its agent is in `agent`.
        """
        learner = self.experiment.base_learner
        with tempfile.TemporaryDirectory() as folder:
            self.save_policy(path := Path(folder, POLICY))
            return load_policy(
                path, seed=seed, network=own_network_of(learner), deterministic=deterministic
            )

    def save_policy(self, path: str | os.PathLike[str]) -> None:
        """Saves the first run's chosen agent, for `load_policy` and `play`.

        Args:
          path: The file to write, such as "policy.npz".

        Raises:
          InputError: If the learner is your own, or the file cannot be written.
        """
        policy_saver(self.experiment.base_learner)
        write_bytes(path, self.agent_file)

    @property
    def agent(self) -> Any:
        """A copy of the first run's chosen agent, where the learner is your own.

        Raises:
          InputError: If the learner is a built-in one. Its agent is `policy()`.
        """
        if isinstance(self.experiment.base_learner, SavesPolicies):
            raise InputError(
                "`agent` is for a learner of your own; for a built-in learner, call policy()"
            )
        return pickle.loads(self.agent_file)

    def report(self, folder: str | os.PathLike[str]) -> None:
        """Writes report.html, with its figures as PDF, its tables as LaTeX and its data as CSV.

        Args:
          folder: Where to write the files. The folder is made if it does not exist.

        Raises:
          InputError: If the folder cannot be written.
        """
        write_report(self, output_folder(folder), SpareProcesses())


def write_report(training: Training, folder: Path, spare: SpareProcesses) -> None:
    """Writes the report. Spare processes draw its figures, while this process animates episodes."""
    # These imports load Jinja and Pillow, which a run with no report does without.
    from jaxcur.experiments.provenance import environment, settings_of
    from jaxcur.text import write_page, write_tables
    from jaxcur.training.video import animation, solution_shown

    experiment, history = training.experiment, training.history
    family = experiment.family
    threshold = training.goals.threshold
    drawn = [
        spare.start(_WRITE_FIGURE, name, folder, history, training.teachers, threshold)
        for name in FIGURES
    ]
    has_policy = isinstance(experiment.base_learner, SavesPolicies)
    can_act = has_policy and math.isfinite(training.first.final_return)
    episodes = animation(family.final, training.policy()) if can_act else {}
    if solution := training.first.exploration.latest:
        episodes |= solution_shown(
            {task.name: task for task in family.tasks}[solution["task"]], solution
        )
    settings = settings_of(experiment) | {"trials": training.trials}
    write_tables(folder, training.grids(), training.trial_data())
    write_page(
        folder,
        "training.html",
        teacher=next(iter(training.teachers)),
        status=f"After {history.episodes:,} episodes: {training.first.explanation}",
        family=history.family,
        comparison=training,
        agents=agents_table(training.first) if len(training.first.agents) > 1 else None,
        note=family.without(history.family.left_out).note,
        command=training.command,
        experiment={
            key: value for key, value in settings.items() if key not in ("max_length", "transfer")
        },
        environment=environment(),
        figures={name: url for result in drawn for name, url in result().items()},
        **episodes,
    )
