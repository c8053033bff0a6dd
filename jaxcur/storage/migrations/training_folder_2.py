"""Format 2 had one digest of each part's code, and none of the files that the tasks name."""

from collections.abc import Mapping
from typing import Any

from jaxcur.storage.fingerprint import FingerprinterWithoutVersions


def upgraded(old: Mapping[str, Any]) -> dict[str, Any]:
    """Returns the fields of format 3.

    The files are taken on trust once, and the code's digests are marked as being of format 2. The
    folder's runs go on with one agent each, which is shown neither its task nor a history, and
    whose mean actions may leave their bounds.
    """
    code = {name: {**digests, "format": 2} for name, digests in dict(old["code"]).items()}
    settings = {**old["settings"], "loop.auto_races": False}
    if settings.get("agent.kind") == "ppo":
        settings |= {"agent.sees_task": False, "agent.history": 0, "agent.bound_weight": 0.0}
    return {**old, "settings": settings, "code": code, "files": None, "task_keys": {}}


def digests_of(part: object, recorded: Mapping[str, Any]) -> dict[str, Any]:
    """Returns the digests that format 2 would hold for this part, to compare with `recorded`.

    Those depended on whether gymnax had been imported, which has ids such as Pendulum-v1 too.
    """
    without_gymnax = FingerprinterWithoutVersions(with_gymnax=False).summary(part)
    if without_gymnax["whole"] == recorded["whole"]:
        return without_gymnax
    return FingerprinterWithoutVersions().summary(part)
