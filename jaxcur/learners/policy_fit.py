"""Describes a task in a policy file, and matches a saved policy with a task by that description.

Variables are matched by their names. A policy that does not fit is refused with the reason.
"""

import re
from collections.abc import Mapping, Sequence
from typing import Any

import jax
import numpy as np

from jaxcur.envs.observations import Bounds, interface_of, stepped_interface, variable_stem
from jaxcur.envs.task import Task
from jaxcur.errors import InputError
from jaxcur.learners.actors import Actor, Setting
from jaxcur.learners.inputs import Features, OneHot
from jaxcur.storage.archive import Archive
from jaxcur.storage.policy import ONE_HOT_FEATURES, SCALED_FEATURES
from jaxcur.xla.arrays import Tree

Header = Mapping[str, Any]


def network_policy(
    task: Task,
    features: Features,
    weights: Tree,
    activation: str | None,
    *,
    log_std: np.ndarray | None = None,
    choice: str = "draw",
    deterministic: bool = False,
) -> Archive:
    """Returns a trained network as a policy file.

    Args:
      task: The task that the policy is for.
      features: How the task's observations become the network's inputs.
      weights: The dense layers, or the weights of a user's network.
      activation: The dense layers' activation, or None for a user's network.
      log_std: [actions] the log of the spread of continuous actions.
      choice: How outputs become an action: "draw" it, take the "best", or "squash" it into bounds.
      deterministic: Whether a policy that could draw its action takes the most likely one.
    """
    arrays = feature_arrays(task, features)
    arrays |= {f"weights/{i}": np.asarray(x) for i, x in enumerate(jax.tree.leaves(weights))}
    if log_std is not None:
        arrays["log_std"] = log_std
    header = {"kind": "network", "activation": activation, "choice": choice}
    return Archive(header | task_header(task) | {"deterministic": deterministic}, arrays)


def task_header(task: Task) -> dict[str, Any]:
    """Returns what a policy file says of its task, by which it is matched with any other."""
    names = [variable.name for variable in task.domain.variables]
    return interface_of(task) | {"variables": names}


def feature_arrays(task: Task, features: Features) -> dict[str, np.ndarray]:
    """Returns a policy file's arrays for a task's features, and for any bounds of its actions."""
    names = ONE_HOT_FEATURES if isinstance(features, OneHot) else SCALED_FEATURES
    arrays = dict(zip(names, map(np.asarray, features), strict=True))
    if bounds := task.spec.action_bounds:
        arrays |= {"low": bounds[0], "high": bounds[1]}
    return arrays


def misfit(task: Task, reason: str) -> InputError:
    """Returns the error for a policy that does not fit a task."""
    return InputError(
        f"the policy is for other observations or actions than {task.name}'s: {reason}; use a "
        "policy that was trained in this environment"
    )


def setting_in(task: Task, policy: Actor) -> Setting:
    """Returns how a policy acts in the environment that steps a task, as it would in training."""
    check_kind(policy.header, policy.bounds, policy.outputs, task)
    bounds = task.spec.action_bounds
    if bounds and policy.bounds:
        # Stable-Baselines3 has bounds of its own for a task that has none.
        low, high = np.where(np.isfinite(bounds), bounds, policy.bounds)
        bounds = low, high
    return Setting(stepped_interface(task), variable_order(policy.header, task), bounds)


def check_kind(header: Header, bounds: Bounds | None, outputs: int | None, task: Task) -> None:
    """Refuses a policy that is for another environment, or whose actions the task cannot take.

    Args:
      header: The policy's header.
      bounds: The bounds of the policy's actions, or None if they are discrete.
      outputs: The number of the policy's network's outputs, or None if that is unknown.
      task: The task to act in.
    """
    spec = task.spec
    saved = header.get("environment")
    wanted = spec.interface.get("environment")
    if saved and wanted and saved != wanted:
        raise misfit(task, f"it is for Gymnasium's {saved}, and not for its {wanted}")
    if bool(bounds) != bool(spec.action_bounds):
        raise misfit(task, "only one of them has continuous actions")
    count = len(bounds[0]) if bounds else outputs
    task_count = sum(spec.action_choices) or len(task.domain.actions)
    if count not in (None, task_count):
        raise misfit(task, f"it has {count} actions, and the task {task_count}")
    if header["kind"] == "sb3":  # Such a file does not list its choices.
        is_alike = bounds or header.get("action_shape") == spec.interface.get("action_shape")
    else:
        is_alike = tuple(header.get("choices", ())) == spec.action_choices
    if not is_alike:
        raise misfit(task, "their actions consist of different choices")


def check_bounds(bounds: Bounds | None, task: Task) -> None:
    """Refuses a policy of which the task would clip every action to the same bound."""
    if not (bounds and task.spec.action_bounds):
        return
    (saved_low, saved_high), (low, high) = bounds, task.spec.action_bounds
    is_free = (low < high) & (saved_low < saved_high)
    for index in np.flatnonzero(is_free & ((saved_high < low) | (saved_low > high))):
        raise misfit(
            task,
            f"its action {index} is from {saved_low[index]:g} to {saved_high[index]:g}, and the "
            f"task's from {low[index]:g} to {high[index]:g}",
        )


def variable_order(header: Header, task: Task) -> np.ndarray:
    """Returns, for each of the policy's variables, the index of the task's with the same name.

    A plain vector names nothing, so it is matched by position with any other vector of its size.
    """
    names = [variable.name for variable in task.domain.variables]
    if header["size"] != len(names):
        raise misfit(task, f"it observes {header['size']} variables, and the task {len(names)}")
    paths = header.get("paths", [[]])
    saved_keys = _keys(header)
    task_keys = _keys(interface_of(task))
    if saved_keys != task_keys:
        raise misfit(
            task, f"only one of them observes a part named {min(saved_keys ^ task_keys)!r}"
        )
    saved_names = header.get("variables") or _in_order_of(paths, names)
    if saved_names == names:
        return np.arange(len(names))
    if odd_names := set(saved_names) ^ set(names):
        if _are_unnamed(saved_names) or _are_unnamed(names):
            return np.arange(len(names))
        raise misfit(task, f"only one of them observes {min(odd_names)!r}")
    indices = {name: index for index, name in enumerate(names)}
    return np.array([indices[name] for name in saved_names])


def _keys(interface: Header) -> set[str]:
    """Returns the names of an observation's arrays. A single array has none."""
    return {".".join(map(str, path)) for path in interface.get("paths", []) if path}


def _are_unnamed(names: Sequence[str]) -> bool:
    return all(re.fullmatch(r"obs\d+", name) for name in names)


def _in_order_of(paths: Sequence[Sequence[str | int]], names: Sequence[str]) -> list[str]:
    """Sorts a task's variables into a file's order, given only the file's observation parts."""
    ranks = {variable_stem(path): rank for rank, path in enumerate(paths)}
    return sorted(names, key=lambda name: ranks.get(name.rstrip("0123456789"), 0))
