"""Set-up that the searches' commands share."""

import contextlib
import dataclasses
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import TYPE_CHECKING, TypedDict

from absl import flags

import jaxcur
from jaxcur.cli.command import Notices
from jaxcur.cli.common import BASELINE_NAMES, EXPERIMENT_FLAGS, client, load, results_only
from jaxcur.errors import InputError

if TYPE_CHECKING:
    from distributed import Client

    from jaxcur.progress_bars import Bar
    from jaxcur.search.planning import Planner
    from jaxcur.search.results.held_out_scores import BaselineComparison
    from jaxcur.xla.device import DeviceChoice

TRAINING_FLAGS = (*EXPERIMENT_FLAGS, "store", "agent_megabytes", "workers", "scheduler", "device")


class EvaluatorOptions(TypedDict):
    """An `Evaluator`'s keyword arguments."""

    store: str | None
    agent_megabytes: int
    workers: int | None
    client: "Client | None"
    device: "str | DeviceChoice"
    progress: Callable[[float], None]


def load_for_search(options: flags.FlagValues, source: str) -> "Planner":
    """Loads an experiment with the flags' changes, and builds its learner and its space."""
    from jaxcur.search.planning import Planner

    experiment = load(options, source)
    with results_only():
        return Planner(experiment)


@contextlib.contextmanager
def training(
    options: flags.FlagValues, notices: Notices, total: int | None
) -> Iterator[EvaluatorOptions]:
    """Connects to the scheduler, if any, and shows a progress bar over `total` curricula."""
    with (
        client(options.scheduler) as connected,
        results_only(),
        progress_bar(notices, total, "curricula") as update,
    ):
        yield {
            "store": options.store,
            "agent_megabytes": options.agent_megabytes,
            "workers": options.workers,
            "client": connected,
            "device": options.device,
            "progress": update,
        }


@contextlib.contextmanager
def progress_bar(notices: Notices, total: int | None, unit: str) -> Iterator["Bar"]:
    """Yields a progress bar. An interrupted command ends by showing the bar's best result."""
    from jaxcur.progress_bars import Bar

    with contextlib.closing(Bar(total, unit)) as bar:
        notices.on_interrupt(lambda: bar.best)
        yield bar


def comparison_record(comparison: "BaselineComparison") -> dict[str, object]:
    """Returns the JSON keys of a comparison at equal total steps."""
    others = {
        name: score and dataclasses.asdict(score) for name, score in comparison.others.items()
    }
    return {
        "baselines": {name: score for name, score in others.items() if name in BASELINE_NAMES},
        "against": [score for name, score in others.items() if name not in BASELINE_NAMES],
        "equal_steps": {
            "total_steps": comparison.total_steps,
            "trials": comparison.trials,
            "chosen": comparison.chosen and dataclasses.asdict(comparison.chosen),
            "reasons": comparison.reasons,
            "verdict": comparison.verdict,
            "recommended": comparison.recommended,
        },
    }


def check_csv(folder: str | None, compares: bool) -> None:
    """Makes the folder of --csv, and refuses that flag if the command compares nothing."""
    from jaxcur.files import output_folder

    if folder and not compares:
        raise InputError("csv: it is for a comparison, and none was asked for; add --baselines")
    if folder:
        output_folder(folder)


def check_save(experiment: "jaxcur.Experiment", path: str) -> None:
    """Refuses a --save that would fail, before any time is spent on training."""
    from jaxcur.files import output_folder
    from jaxcur.learners.interface import policy_saver

    policy_saver(experiment.base_learner)
    if Path(path).is_dir():
        raise InputError(f"save: {path} is a folder; name a file such as agent.npz")
    output_folder(Path(path).parent)
