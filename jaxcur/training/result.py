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
from jaxcur.learners.actors import Actor, load_policy
from jaxcur.learners.interface import (
    SavesPolicies,
    own_network_of,
    policy_saver,
)
from jaxcur.parallel.processes import SpareProcesses
from jaxcur.stats import Interval
from jaxcur.teachers.history import History
from jaxcur.training.comparison import TeacherComparison, agents_table
from jaxcur.training.folder import FIGURES, POLICY

_WRITE_FIGURE = "jaxcur.training.run_figures:write_figure"


@dataclasses.dataclass(frozen=True, repr=False, kw_only=True)
class Training(TeacherComparison):
    """What `train` returns. The agent and the history are those of the `first` run."""

    experiment: Experiment
    history: History
    agent_file: bytes  # A policy, or a user's own agent as a pickle.
    best_run: str  # The folder of the run whose agent is at the top of `out`.
    command: str
    device: str  # Where it trained: "cpu" or "gpu".

    @property
    def return_bounds(self) -> Interval:
        return self.experiment.return_bounds[self.final]

    def policy(self, *, seed: int | None = 0, deterministic: bool | None = None) -> Actor:
        """As from `load_policy`."""
        learner = self.experiment.base_learner
        with tempfile.TemporaryDirectory() as folder:
            self.save_policy(path := Path(folder, POLICY))
            return load_policy(
                path, seed=seed, network=own_network_of(learner), deterministic=deterministic
            )

    def save_policy(self, path: str | os.PathLike[str]) -> None:
        policy_saver(self.experiment.base_learner)
        write_bytes(path, self.agent_file)

    @property
    def agent(self) -> Any:
        """The agent of a learner of your own."""
        if isinstance(self.experiment.base_learner, SavesPolicies):
            raise InputError("a built-in learner's agent is its policy()")
        return pickle.loads(self.agent_file)

    def report(self, folder: str | os.PathLike[str]) -> None:
        """Writes report.html."""
        write_report(self, output_folder(folder), SpareProcesses())


def write_report(training: Training, folder: Path, spare: SpareProcesses) -> None:
    """Spare processes draw the figures, while this one animates."""
    # These load Jinja and Pillow, which a run with no report does without.
    from jaxcur.experiments.provenance import environment, settings_of
    from jaxcur.text import write_page, write_tables
    from jaxcur.training.video import animation, solution_shown

    experiment, history, family = training.experiment, training.history, training.experiment.family
    shown = folder, history, training.teachers, training.goals.threshold
    drawn = [spare.start(_WRITE_FIGURE, name, *shown) for name in FIGURES]
    has_policy = isinstance(experiment.base_learner, SavesPolicies)
    can_act = has_policy and math.isfinite(training.first.final_return)
    episodes = animation(family.final, training.policy()) if can_act else {}
    if solution := training.first.exploration.latest:
        episodes |= solution_shown({t.name: t for t in family.tasks}[solution["task"]], solution)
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
        experiment={k: v for k, v in settings.items() if k not in ("max_length", "transfer")},
        environment=environment(),
        figures={name: url for result in drawn for name, url in result().items()},
        **episodes,
    )
