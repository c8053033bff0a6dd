"""The file of a trained agent. Each format only added optional keys, so all are read alike."""

import os

import numpy as np

from jaxcur.errors import located, warn
from jaxcur.files import read_bytes, write_bytes
from jaxcur.storage.archive import Archive, read_archive

_FORMAT = 4
_KINDS = ("network", "tiles", "sb3")
# The arrays that say what a network is given of an observation, in either of its two encodings.
SCALED_FEATURES = tuple(f"features/{n}" for n in ("column", "centre", "scale", "least", "greatest"))
ONE_HOT_FEATURES = ("features/firsts",)
# The arrays that turn a network's outputs into continuous actions.
ACTION_SCALE = ("action_centre", "action_unit")


def policy_bytes(policy: Archive, *, diverged: bool = False) -> bytes:
    """Returns a policy's file. `diverged` records that training made its weights useless."""
    header = policy.header | {"format": _FORMAT}
    if diverged:
        header["diverged"] = True
    return policy._replace(header=header).to_bytes()


def write_policy(path: str | os.PathLike[str], policy: Archive, *, diverged: bool = False) -> None:
    """Writes a policy's file, and warns if its weights have diverged."""
    write_bytes(path, policy_bytes(policy, diverged=diverged))
    _warn_if_diverged(path, policy._replace(header={"diverged": diverged}))


def read_policy(path: str | os.PathLike[str]) -> Archive:
    """Reads a policy's file of any format, and warns if its weights have diverged."""
    with located(path):
        policy = read_archive(read_bytes(path), "jaxcur policy", _KINDS, _FORMAT)
    _warn_if_diverged(path, policy)
    return policy


def _warn_if_diverged(path: object, policy: Archive) -> None:
    weights = (x for name, x in policy.arrays.items() if "weights" in name or name == "log_std")
    if policy.header.get("diverged") or not all(np.isfinite(array).all() for array in weights):
        warn(
            f"{path}: the agent's weights have diverged, so its actions mean nothing; lower the "
            "step size"
        )
