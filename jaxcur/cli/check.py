"""Validates an experiment, and shows its tasks, what transfers to what, and what a search costs."""

import time
from typing import Any

from absl import flags

import jaxcur
from jaxcur.cli import common
from jaxcur.errors import located
from jaxcur.search.paper import parallel_evaluations
from jaxcur.search.space import count_curricula

ARGUMENTS = "EXPERIMENT"


def define(options: flags.FlagValues) -> None:
    common.define(options, *common.EXPERIMENT_FLAGS)


def run(options: flags.FlagValues, arguments: list[str]) -> None:
    experiment = common.load(options, arguments[0])
    for task in experiment.tasks:
        if not type(task.domain).__module__.startswith("jaxcur."):
            with located(f"{arguments[0]}: task {task.name!r}"):
                jaxcur.check_domain(task.domain)
    evaluator = jaxcur.Evaluator(experiment, workers=1)
    for task in experiment.tasks:
        _show_task(experiment, task)
    for metric, setting in evaluator.outline.missing.items():
        print(f"Note: {metric} needs {setting} under [metrics].")
    _show_costs(experiment)
    print(f"\n{arguments[0]} is valid.")


def _show_task(experiment: Any, task: Any) -> None:
    from jaxcur.domains.maps import map_rows
    from jaxcur.report.output import number

    role = "final task" if task.name == experiment.final else "source task"
    lines = [f"{task.name}: {role}, {task.episodes} episodes of at most {task.max_steps} steps"]
    lines += map_rows(task.domain.grid) if hasattr(task.domain, "grid") else []
    variables = (f"{v.name} [{number(v.low)}, {number(v.high)}]" for v in task.inputs.values())
    lines.append(f"variables: {', '.join(variables)}")
    states = f"{len(task.listing):,}" if task.listing else "continuous, random or too many to list"
    lines.append(f"states: {states}; engine: {'tabulated' if task.transitions else 'direct'}")
    optimal = task.optimal_return
    lines.append(f"optimal return: {'unknown' if optimal is None else number(optimal)}")
    if (task.steps_to_goal or 0) > task.max_steps:
        lines.append(f"warning: the goal is {task.steps_to_goal} steps away, beyond max_steps")
    if task.name != experiment.final:
        carried = experiment.active_learner.carried
        heirs = [
            name for name in experiment.by_name if name != task.name and carried((task.name,), name)
        ]
        lines.append(f"transfers to: {', '.join(heirs) or 'nothing'}")
    print("\n  ".join(lines) + "\n")


def _show_costs(experiment: Any) -> None:
    from jaxcur.report.output import plain

    tasks, length = len(experiment.sources), experiment.longest
    counts = {
        "greedy, depth": parallel_evaluations(tasks, length, 1),
        "parallel": parallel_evaluations(tasks, length, tasks),
        "exhaust": count_curricula(tasks, length),
    }
    sample = [(name,) for name in experiment.sources[:8]] or [()]
    for _ in range(2):  # The first round compiles.
        evaluator, started = jaxcur.Evaluator(experiment, workers=1), time.perf_counter()
        evaluator.values(sample, "jumpstart")
    each = (time.perf_counter() - started) / len(sample)
    rows = [
        [name, f"{count:,}", f"{count * each:,.1f}"]
        if count < 10**12
        else [name, "over 10^12", "-"]
        for name, count in counts.items()
    ]
    print(plain(["Search", "Curricula, at most", "Estimated seconds on one core"], rows))
