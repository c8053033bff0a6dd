"""Marks in a run's key for the faults of earlier releases, so that a wrong result is trained again.

A run that no fault affected has no mark, and so keeps the key under which it was stored.
"""

import re
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

_REPORT_SUCCESS = (
    "MiniGrid-Memory",
    "Sokoban",
    "LeapCubeReorient",
    "PandaPickCubeCartesian",
    "PandaRobotiqPushCube",
)
_IN_A_MODEL = re.compile(r"\b(qpos|(body|jnt|dof|geom|site|pair|eq|tendon|actuator)_)")
_FOLLOWED_SINCE = re.compile(
    r"\.(qpos0|body_(i?pos|i?quat|inertia)|jnt_(pos|axis)|site_(pos|quat)|\w+range"
    r"|geom_(contype|conaffinity|margin|gap))\b"
)


def _changed_keys(task: Any, keys: Any) -> list[str]:
    """Returns the dotted names of a task's `keys` and axes, and of the tables within them."""

    def names(table: Any, prefix: str) -> Iterator[str]:
        for name, value in (table or {}).items():
            yield f"{prefix}{name}"
            if isinstance(value, dict):
                yield from names(value, f"{prefix}{name}.")

    return [name for table in (keys, task.easier, task.vary) for name in names(table, "")]


def _of_physics(task: Any) -> Iterator[str]:
    libraries, domain = task.traits.libraries, task.domain
    if libraries == ("gymnasium",):
        paths = _changed_keys(task, {"attributes": dict(domain.recipe.attributes)})
        for path in filter(_IN_A_MODEL.search, paths):
            is_elsewhere = path.count(".") > 1 and not path.startswith("attributes.model.")
            if is_elsewhere or _FOLLOWED_SINCE.search(path):
                yield "edited model"
    elif {"brax", "mujoco_playground", "jumanji", "xminigrid"}.intersection(libraries):
        if {"mass_scale", "motor_scale"}.intersection(_changed_keys(task, domain.numbers)):
            yield "scaled model"
        if domain.env.startswith(_REPORT_SUCCESS):
            yield "success"
        if domain.env.startswith("MultiCVRP"):
            yield "masks"


def of_task(task: Any) -> Iterator[str]:
    yield from _of_physics(task)
    if task.traits.libraries != ("gymnasium",):
        return
    domain, facts = task.domain, task.domain.facts
    is_id = isinstance(domain.env, str)
    raised = domain.time_limit > facts.time_limit and (domain.wrappers or not is_id)
    changed = domain.time_limit != facts.time_limit
    if (raised and facts.limit_in_wrapper) or (changed and facts.limit_in_attribute):
        yield "time limit"
    if facts.published and not facts.table:
        yield "not its table"
    if facts.probe.keeps_state:
        yield "state between episodes"
    if domain.recipe.has_remedies:
        yield "instances apart"
    if domain.recipe.split_attributes()[1] and not facts.uses_mujoco:
        yield "attributes of shared objects"
    if "action_dtype" in domain.interface:
        yield "type of actions"
    if domain.action_bounds and "first_action" in domain.interface:
        yield "actions far from 0"
    if domain.recipe.derives_from_attributes():
        yield "derived attributes"


def of_run(learner: Any, tasks: Sequence[Any], *, carried: bool) -> list[str]:
    """Takes all tasks that the run trains or evaluates in, and whether it has a stage before it."""
    marks = {}
    if learner.kind == "ppo":  # Both of these loops came to round differently.
        in_python = any(task.traits.python_callback for task in tasks)
        marks = {"python loop": in_python, "few kernels": learner.algorithm.vmapped}
        # Sampling from more than 64 actions also came to round differently.
        sizes = learner.algorithm.choices or [learner.algorithm.actions]
        marks["many actions"] = not learner.algorithm.continuous and max(sizes) > 64
    elif learner.kind == "sarsa":  # Its loop under `vmap` came to round differently.
        marks = {"bursts": learner.resources.runs_side_by_side() > 1}
    elif learner.kind == "sb3":
        bounds = {np.array(task.traits.action_bounds or ()).tobytes() for task in tasks}
        firsts = any(task.traits.interface.get("first_action") for task in tasks)
        marks = {
            "target clock": carried and learner.has_target_clock,
            "clipped observations": learner.settings.normalize,
            "memory in evaluation": learner.has_memory,
            "noise in evaluation": learner.draws_noise,
            "own actions": len(bounds) > 1 or (firsts and not learner.flattens),
            "centred actions": any(map(_is_off_centre, tasks)),
            f"on {learner.device}": learner.device != "cpu",
        }
    return [name for name, applies in marks.items() if applies]


def _is_off_centre(task: Any) -> bool:
    bounds = task.traits.action_bounds
    return bool(bounds) and not np.array_equal(bounds[0], -bounds[1])


def of_scores(tasks: Sequence[Any], *, has_function: bool) -> list[str]:
    """For a run under the default teacher. Our own domains have always reported success."""
    is_ours = all(
        type(t.domain).__module__.startswith("jaxcur.") and not t.traits.libraries for t in tasks
    )
    in_python = any(task.traits.python_callback for task in tasks)
    return ["scores"] * (in_python or not (is_ours or has_function))
