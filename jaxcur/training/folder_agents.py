"""Keeps the agents in a training folder that no checkpoint could write again."""

import itertools
from pathlib import Path

from jaxcur.errors import InputError, warn
from jaxcur.files import read_bytes, writing
from jaxcur.storage.training_folder import digest_of
from jaxcur.training.folder import (
    AGENT,
    CHECKPOINT,
    ELSEWHERE,
    LAST,
    POLICY,
    TrainingFolder,
    read_checkpoint,
)

AGENT_FILES = (POLICY, AGENT, LAST + POLICY, LAST + AGENT)


def agents_in(folder: Path) -> list[Path]:
    """Returns the agents at the top of a training folder, or those in one run's folder."""
    return [folder / name for name in AGENT_FILES if (folder / name).is_file()]


def has_trained(folder: TrainingFolder) -> bool:
    """Whether the folder holds anything that training has made, and so is one experiment's."""
    patterns = (*AGENT_FILES, *(f"*/{name}" for name in (CHECKPOINT, *AGENT_FILES)))
    return any(any(folder.path.glob(pattern)) for pattern in patterns)


def keep_agent_at_the_top(folder: TrainingFolder) -> None:
    """Makes sure that a run's agent can be copied to the top without the loss of another."""
    runs = [path for path in folder.path.iterdir() if path.is_dir()]
    at_the_top = agents_in(folder.path)
    if not at_the_top:
        return
    best = at_the_top[0]
    digest = digest_of(read_bytes(best))
    copies = (run / best.name for run in runs if (run / best.name).is_file())
    if any(digest_of(read_bytes(copy)) == digest for copy in copies):
        return
    checkpoints = [checkpoint for run in runs if (checkpoint := read_checkpoint(run))]
    if not checkpoints:
        raise InputError(
            f"{folder.path}: the run that made its {best.name} has been deleted, so it cannot go "
            f"on, and a new run would overwrite that agent; move it, or {ELSEWHERE}"
        )
    # A checkpoint that has no digest of its agent writes that agent again when it is opened.
    if all(checkpoint.agent_digest not in (digest, "") for checkpoint in checkpoints):
        set_agents_aside(folder.path)


def set_agents_aside(folder: Path) -> None:
    """Renames the agents in this folder to kept-1-policy.npz and so on."""
    agents = agents_in(folder)
    if not agents:
        return
    prefixes = (f"kept-{number}-" for number in itertools.count(1))
    prefix = next(each for each in prefixes if not any(folder.glob(f"{each}*")))
    for agent in agents:
        with writing(agent):
            agent.rename(folder / (prefix + agent.name))
    warn(f"{agents[0]} has no checkpoint to go on from, and is kept as {prefix}{agents[0].name}")
