"""What a reader needs in order to repeat a measurement."""

import importlib.metadata
import platform
from pathlib import Path

import jax
import loky

import jaxcur
from jaxcur.experiments.experiment import Experiment


def environment() -> dict[str, str]:
    """Returns the versions of the software, and a description of this machine."""
    versions = {name: importlib.metadata.version(name) for name in ("jax", "jaxlib", "numpy")}
    devices = jax.local_devices()
    return {
        "jaxcur": jaxcur.__version__,
        **versions,
        "python": platform.python_version(),
        "system": f"{platform.system()} {platform.machine()}",
        "processor": f"{_processor()}, {loky.cpu_count()} cores",
        "devices": f"{len(devices)} × {devices[0].device_kind}",
    }


def _processor() -> str:
    # On Linux, `platform.processor` gives the architecture at best.
    info = Path("/proc/cpuinfo")
    lines = info.read_text().splitlines() if info.exists() else []
    names = (line.partition(":")[2].strip() for line in lines if line.startswith("model name"))
    return next(names, platform.processor())


def settings_of(experiment: Experiment) -> dict[str, object]:
    """Returns an experiment's settings as a report shows them."""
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
        "transfer": experiment.transfer_name,
        "agent": custom
        if experiment.learner
        else experiment.agent.model_dump(by_alias=True, exclude_none=True),
        "metrics": experiment.metrics.model_dump(exclude_none=True, exclude_unset=in_steps),
        **{key: value for key, value in optional.items() if value},
    }
