"""Ties a folder to one experiment, and to the settings that its runs began with."""

import dataclasses
import json
import math
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from jaxcur.errors import InputError, located
from jaxcur.experiments.experiment import Experiment
from jaxcur.experiments.identity import digest_by_name, identity
from jaxcur.files import read_bytes, write_text
from jaxcur.storage.training_folder import FolderInfo
from jaxcur.training.folder import ABOUT, AGENT, CHECKPOINT, ELSEWHERE, POLICY
from jaxcur.training.settings import LoopSettings, budget_of

_AMONG_THE_SETTINGS = ("seed", "agent", "metrics", "total_steps")


def claim(path: Path, experiment: Experiment) -> tuple[Experiment, LoopSettings]:
    """Refuses a folder with anything else in it than the start of this very training.

    Returns the experiment and the loop's settings, with the defaults that the folder had.
    """
    about, loop = path / ABOUT, LoopSettings()
    info = _info(experiment, loop)
    with located(path):
        if any(path.glob(f"*/{CHECKPOINT}")):
            found = _read(about, info)
            kept = found.settings.keys() & info.settings.keys() - {*found.chosen, *info.chosen}
            changes = {n: found.settings[n] for n in kept if found.settings[n] != info.settings[n]}
            if changes and found.settings.get("agent.kind") in (
                None,
                info.settings["agent.kind"],
            ):
                experiment, loop = with_settings(experiment, loop, changes)
                info = _info(experiment, loop)._replace(chosen=info.chosen)
            _check(found, info, experiment)
        elif not about.exists():
            for name in (POLICY, AGENT, "report.html"):
                if (path / name).exists():
                    raise InputError(f"its {name} is from something else; {ELSEWHERE}")
    digests = {name: x for name, x in info.digests.items() if name not in _AMONG_THE_SETTINGS}
    write_text(about, info._replace(digests=digests).to_text())
    return experiment, loop


def resolved_settings(
    experiment: Experiment, loop: LoopSettings
) -> tuple[dict[str, Any], list[str]]:
    """Returns every setting as JSON, by a name such as "agent.gamma", and those that were given."""
    metrics, threshold = experiment.metrics, experiment.goals.threshold
    own = experiment.base_learner.resolved_settings()
    agent: Any = experiment.active_learner.settings if own else experiment.agent
    if experiment.learner and not own:  # The table has no effect.
        agent = None
    tables = {
        "agent": own or (agent.model_dump(by_alias=True) if agent else {"kind": "own"}),
        "metrics": {
            **metrics.model_dump(include={"evaluate_steps", "success"}),
            "evaluation_episodes": metrics.model_dump(exclude_unset=True).get(
                "evaluation_episodes"
            ),
            "threshold": None if math.isnan(threshold) else threshold,
        },
        "loop": dataclasses.asdict(loop),
    }
    given = {"agent": agent, "metrics": metrics}
    chosen = [
        f"{table}.{key}"
        for table, each in given.items()
        for key, value in (
            each.model_dump(by_alias=True, exclude_unset=True) if each else {}
        ).items()
        if key in tables[table] and value is not None
    ]
    flat = {f"{table}.{key}": value for table, own in tables.items() for key, value in own.items()}
    flat |= {"seed": experiment.seed, "transfer": experiment.transfer}
    return json.loads(json.dumps(flat, default=digest_by_name)), ["seed", "transfer", *chosen]


def with_settings(
    experiment: Experiment, loop: LoopSettings, changes: Mapping[str, Any]
) -> tuple[Experiment, LoopSettings]:
    """Takes other values for some of `resolved_settings`."""
    agent, metrics, own = (
        {name.partition(".")[2]: v for name, v in changes.items() if name.startswith(table)}
        for table in ("agent.", "metrics.", "loop.")
    )
    if agent and experiment.learner:
        experiment = experiment.replace(learner=experiment.base_learner.with_settings(agent))
    elif agent:
        experiment = experiment.updated(agent=agent)
    experiment = experiment.updated(metrics=metrics) if metrics else experiment
    return experiment, dataclasses.replace(loop, **own)


def _info(experiment: Experiment, loop: LoopSettings) -> FolderInfo:
    digests = identity(experiment, with_lengths=False)
    return FolderInfo(budget_of(experiment), digests, *resolved_settings(experiment, loop))


def _read(about: Path, asked: FolderInfo) -> FolderInfo:
    try:
        return FolderInfo.from_bytes(read_bytes(about), asked)
    except InputError as error:
        raise InputError(f"{ABOUT}: {error}; {ELSEWHERE}") from None


def _check(found: FolderInfo, asked: FolderInfo, experiment: Experiment) -> None:
    names = [*found.digests, *(name for name in asked.digests if name not in _AMONG_THE_SETTINGS)]
    parts = [name for name in names if found.digests.get(name) != asked.digests.get(name)]
    names = [*found.settings, *asked.chosen]
    parts += [name for name in names if found.settings.get(name) != asked.settings.get(name)]
    if parts := list(dict.fromkeys(parts)):
        shown = ", ".join(parts[:3]) + ", …" * bool(parts[3:])
        raise InputError(f"it is from another experiment, which differs in {shown}; {ELSEWHERE}")
    budget, grows = found.total_steps, asked.total_steps > found.total_steps
    if asked.total_steps < budget or (grows and experiment.base_learner.has_schedule):
        why = "the learner has a schedule that follows it" if grows else "cannot shrink"
        raise InputError(f"its budget is {budget:,} steps, and {why}; keep that, or {ELSEWHERE}")
