"""A trained agent as a file, and that file as a function that acts as the agent does."""

import dataclasses
import io
import json
import os
import zipfile
from collections.abc import Mapping
from typing import Any

import jax
import numpy as np

from jaxcur.envs.observations import interface_of
from jaxcur.envs.task import Task
from jaxcur.errors import InputError, import_extra, warn
from jaxcur.files import replacing, writing
from jaxcur.learners.actors import Actor, NetworkActor
from jaxcur.learners.features import Features
from jaxcur.learners.sarsa.policy import TileActor
from jaxcur.storage.archive import arrays_in, read_members
from jaxcur.xla.arrays import Tree

_FORMAT = 2
_DIVERGED = "the agent's weights have diverged, so its actions mean nothing; lower the step size"


@dataclasses.dataclass(frozen=True)
class SavedPolicy:
    header: dict[str, Any]  # JSON
    arrays: dict[str, np.ndarray]
    members: Mapping[str, bytes] = dataclasses.field(default_factory=dict)  # Others of the archive.

    def save(self, path: str | os.PathLike[str], *, diverged: bool = False) -> None:
        header = self.header | {"format": _FORMAT} | ({"diverged": True} if diverged else {})
        with (
            writing(path),
            replacing(path) as partial,
            zipfile.ZipFile(partial, "w", zipfile.ZIP_DEFLATED) as archive,
        ):
            for name, array in {"header": np.array(json.dumps(header)), **self.arrays}.items():
                np.save(buffer := io.BytesIO(), array)
                archive.writestr(f"{name}.npy", buffer.getvalue())
            for name, data in self.members.items():
                archive.writestr(name, data)
        _warn_if_diverged(path, header, self.arrays)


def _warn_if_diverged(path: object, header: Mapping[str, Any], arrays: Mapping[str, Any]) -> None:
    weights = (array for name, array in arrays.items() if "weights" in name or name == "log_std")
    if header.get("diverged") or not all(np.isfinite(array).all() for array in weights):
        warn(f"{path}: {_DIVERGED}")


def network_policy(
    task: Task,
    features: Features,
    weights: Tree,
    activation: str | None,
    *,
    log_std: np.ndarray | None = None,
    choice: str = "draw",
    deterministic: bool = False,
) -> SavedPolicy:
    """With an `activation`, `weights` are dense layers. Without, they are a user's network's.

    The `choice` of an action is to "draw" it, take the "best", or "squash" it into the bounds.
    """
    arrays = feature_arrays(task, features)
    arrays |= {f"weights/{i}": np.asarray(x) for i, x in enumerate(jax.tree.leaves(weights))}
    arrays |= {} if log_std is None else {"log_std": log_std}
    header = {"kind": "network", "activation": activation, "choice": choice}
    return SavedPolicy(header | interface_of(task) | {"deterministic": deterministic}, arrays)


def feature_arrays(task: Task, features: Features) -> dict[str, np.ndarray]:
    arrays = {f"features/{name}": np.asarray(x) for name, x in features._asdict().items()}
    if bounds := task.traits.action_bounds:
        arrays |= {"low": bounds[0], "high": bounds[1]}
    return arrays


def load_policy(
    path: str | os.PathLike[str],
    *,
    seed: int | None = 0,
    network: Any = None,
    deterministic: bool | None = None,
) -> Actor:
    """Returns a function from an observation, as the original environment gives it, to an action.

    Call its `reset()` at the start of each episode, which clears the memory of one that has any.

    Args:
      seed: For the policy's own generator, from which PPO draws its actions.
      network: The network of your own that the agent was trained with, if any.
      deterministic: Whether to take the most likely action. By default, as in evaluation.
    """
    try:
        members = read_members(path)
        arrays = arrays_in(members)
        header = json.loads(str(arrays.pop("header")))
        version, kind = header["format"], header["kind"]
    except OSError as error:
        raise InputError(f"{path}: {error.strerror or 'not a jaxcur policy'}") from None
    except Exception:  # zipfile, zlib and NumPy have a dozen errors for a damaged file.
        raise InputError(f"{path}: not a jaxcur policy, or a damaged one") from None
    if version not in range(1, _FORMAT + 1):
        raise InputError(f"{path}: its format {version} needs a newer jaxcur")
    _warn_if_diverged(path, header, arrays)
    header |= {} if deterministic is None else {"deterministic": deterministic}
    if kind == "tiles":
        return TileActor(header, arrays)
    if kind == "sb3":
        import_extra("stable_baselines3", "sb3")
        from jaxcur.learners.sb3.actor import Sb3Actor

        return Sb3Actor(header, arrays, members, seed)
    return NetworkActor(header, arrays, np.random.default_rng(seed), network)
