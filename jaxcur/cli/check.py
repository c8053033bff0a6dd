"""Validates an experiment, and shows its tasks, what transfers to what, and what a search costs."""

import time

from absl import flags

import jaxcur
from jaxcur.cli import common
from jaxcur.errors import located

ARGUMENT, COUNT = "EXPERIMENT", 1


def define(options: flags.FlagValues) -> None:
    common.define(options, *common.EXPERIMENT_FLAGS)


def run(options: flags.FlagValues, arguments: list[str]) -> None:
    experiment = common.load(options, arguments[0])
    for task in experiment.tasks:
        if not type(task.domain).__module__.startswith("jaxcur."):
            with located(f"{arguments[0]}: task {task.name!r}"):
                jaxcur.check_domain(task.domain)
    jaxcur.Evaluator(experiment, workers=1).close()  # The learner checks the tasks.
    for task in experiment.tasks:
        _show_task(experiment, task)
    for metric, setting in experiment.outline.missing.items():
        print(f"Note: {metric} needs {setting} under [metrics].")
    _show_costs(experiment)
    print(f"\n{arguments[0]} is valid.")


def _show_task(experiment: "jaxcur.Experiment", task: "jaxcur.Task") -> None:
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
    if task.goal_out_of_reach:
        lines.append(f"warning: the goal is {task.steps_to_goal} steps away, beyond max_steps")
    if task.name != experiment.final:
        pairs = [(task.name, name) for name in experiment.by_name if name != task.name]
        heirs = [pair[1] for pair in pairs if experiment.active_learner.remembered(pair) == pair]
        lines.append(f"transfers to: {', '.join(heirs) or 'nothing'}")
    print("\n  ".join(lines) + "\n")


def _show_costs(experiment: "jaxcur.Experiment") -> None:
    from jaxcur.report.output import plain
    from jaxcur.search.paper import count_tried

    counts = {
        "greedy, depth": count_tried(experiment.space, 1),
        "parallel": count_tried(experiment.space),
        "exhaust": experiment.space.size,
    }
    sample = experiment.space.extensions(())[:8] or [()]
    for _ in range(2):  # The first round compiles.
        with jaxcur.Evaluator(experiment, workers=1) as evaluator:
            started = time.perf_counter()
            evaluator.values(sample, "jumpstart")
    each = (time.perf_counter() - started) / len(sample)
    rows = [
        [name, f"{count:,}", f"{count * each:,.1f}"]
        if count < 10**12
        else [name, "over 10^12", "-"]
        for name, count in counts.items()
    ]
    print(plain(["Search", "Curricula, at most", "Estimated seconds on one core"], rows))
