"""Writes results/baselines.md and the MiniGrid report. It takes half an hour on two cores."""

import dataclasses
from pathlib import Path

import numpy as np
from absl import app, flags, logging

import jaxcur
from jaxcur.experiments.names import PAPER_SIZED
from jaxcur.search.results.held_out_scores import BASELINES
from jaxcur.search.space import describe
from jaxcur.search.studies.held_out import baseline_names, on_held_out_trials
from jaxcur.text import TextTable, markdown, number, percent

RESULTS = Path(__file__).parent.parent / "results"
_SEARCHES = {"minigrid-doorkey": "parallel", "minigrid-keycorridor": "depth"} | dict.fromkeys(
    PAPER_SIZED, "parallel"
)
_LONG_RUN = 1_500_000
_INTRO = """# The searched curriculum against the baselines

A *curriculum* is a sequence of source tasks on which an agent trains before the final task. Is the
curriculum that a search finds worth its steps? This page gives that curriculum and four
[baselines](../docs/searching/baselines.md) the same total steps, with the steps on the source tasks
counted. `python scripts/make_baselines.py` runs the searches and writes the page.

| Baseline | Training |
|---|---|
| `none` | The final task alone. |
| `listed` | The source tasks in the order of the experiment's file, and then the final task. |
| `uniform` | Each episode in a task that is drawn uniformly. |
| `teacher` | Most episodes in the task whose evaluation is changing the most. |

Each row is `jaxcur search NAME --algorithm=SEARCH --baselines=all`, on a bundled experiment. The
trials are *held out*: the search never saw their seeds. A cell gives the mean
[regret](../docs/searching/method.md), for which higher is better, and the share of trials that
reached the threshold. A baseline's cell then says whether the searched curriculum is better or
worse than that baseline. The steps of the search itself are not counted, and the verdicts under the
table give them.
"""


def doorkey_otherwise(experiment: jaxcur.Experiment, total_steps: int) -> str:
    """What speaks against the search: a smaller pool of tasks, and a longer run."""
    tasks = [experiment.by_name[name] for name in ("small", "medium", "large")]
    related = experiment.replace(tasks=tasks, max_length=2, total_steps=total_steps)
    long = dataclasses.replace(tasks[-1].lasting(_LONG_RUN), until=0.9)
    alone = experiment.updated(tasks=[long], max_length=0, metrics={"evaluate_steps": 100_000})
    with jaxcur.Evaluator(related, store=flags.FLAGS.store) as evaluator:
        comparison = jaxcur.compare_curricula(evaluator, ["small", "medium"])
    with jaxcur.Evaluator(alone, store=flags.FLAGS.store) as evaluator:
        (result,) = on_held_out_trials(evaluator, comparison.trials).evaluate([()])
    steps = -result.per_trial["time_to_threshold"]
    budgets = [200_000, 400_000, 800_000, _LONG_RUN]
    reached = TextTable(
        f"The final task alone: the share of {len(steps)} trials that have reached 0.9",
        [f"By {budget:,} steps" for budget in budgets],
        [[percent(np.mean(steps <= budget)) for budget in budgets]],
    )
    intro = (
        "## `minigrid-doorkey` with no search\n\n"
        "A curriculum that is written by hand needs no search. Here the curriculum is\n"
        "`small, medium`, and those are the only source tasks. The second table shows how often\n"
        "the final task alone is learned with a larger budget.\n"
    )
    return "\n".join([intro, markdown(comparison.grid()), markdown(reached)])


def main(argv: list[str]) -> None:
    logging.set_verbosity(logging.WARNING)
    rows, verdicts = [], []
    for name, algorithm in _SEARCHES.items():
        with jaxcur.Evaluator(name, store=flags.FLAGS.store) as evaluator:
            command = f"jaxcur search {name} --report=FOLDER"
            found = jaxcur.find_curriculum(
                evaluator, "regret", algorithm, baselines="all", command=command
            )
            if name == "minigrid-doorkey":
                found = found.reported(RESULTS / name)
                others = doorkey_otherwise(evaluator.experiment, found.baselines.total_steps)
        comparison = found.baselines
        cells = [
            f"{number(each.value)}, {percent(each.success_rate)}"
            + f", {each.verdict}" * (label in BASELINES)
            for label, each in comparison.standings.items()
        ]
        rows.append(
            [
                name,
                algorithm,
                describe(found.curriculum),
                f"{comparison.total_steps:,}",
                str(comparison.trials),
                *cells,
            ]
        )
        verdicts.append(f"- **{name}.** {comparison.verdict}")
        print(found, flush=True)
    header = [
        "Experiment",
        "Search",
        "Curriculum",
        "Total steps",
        "Trials",
        "Searched",
        *baseline_names("all", False),
    ]
    text = "\n".join([_INTRO, markdown(TextTable("Regret", header, rows)), *verdicts, "", others])
    (RESULTS / "baselines.md").write_text(text, encoding="utf-8")


if __name__ == "__main__":
    flags.DEFINE_string("store", None, "A store, so that the script can resume.")
    app.run(main)
