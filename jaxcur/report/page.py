"""What a report shows of the experiment itself."""

import numpy as np

from jaxcur.experiments.experiment import Experiment
from jaxcur.report import style
from jaxcur.report.maps import map_figure


def task_pictures(experiment: Experiment) -> str:
    tasks = experiment.tasks
    if experiment.has_variants:  # They may be hundreds.
        tasks = [tasks[i] for i in dict.fromkeys(np.linspace(0, len(tasks) - 1, 12, dtype=int))]
    titled = [(f"{task.name} ({task.length:,} {task.unit})", task) for task in tasks]
    return style.data_url(map_figure(titled, columns=4))


def settings_of(experiment: Experiment) -> dict[str, object]:
    learner = experiment.active_learner
    custom = {"learner": type(getattr(learner, "learner", learner)).__name__}
    optional = {
        "test": list(experiment.test),
        "total_steps": experiment.total_steps,
        "space": experiment.space.model_dump(exclude_defaults=True),
    }
    # Tasks in steps have other defaults than those that the table of settings holds.
    in_steps = any(task.steps for task in experiment.tasks)
    return {
        "name": experiment.name,
        "final": experiment.final,
        "seed": experiment.seed,
        "trials": experiment.trials,
        "max_length": experiment.longest,
        "transfer": experiment.outline.transfer,
        "agent": custom
        if experiment.learner
        else experiment.agent.model_dump(by_alias=True, exclude_none=True),
        "metrics": experiment.metrics.model_dump(exclude_none=True, exclude_unset=in_steps),
        **{key: value for key, value in optional.items() if value},
    }
