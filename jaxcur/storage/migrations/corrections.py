"""Marks in a run's key for the faults of earlier releases, so that a wrong result is trained again.

A run that no fault affected has no mark, and so keeps the key under which it was stored.
"""

import re
import warnings
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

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
    libraries, domain = task.libraries, task.domain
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
    """Yields the marks of every run in this task."""
    yield from _of_physics(task)
    if task.libraries != ("gymnasium",):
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
    if "action_dtype" in facts.spaces.interface:
        yield "type of actions"
    if domain.action_bounds and "first_action" in facts.spaces.interface:
        yield "actions far from 0"
    if domain.recipe.derives_from_attributes():
        yield "derived attributes"


class Sb3Facts(NamedTuple):
    """What decides whether a fault affected a Stable-Baselines3 algorithm."""

    has_target_clock: bool  # Whether it counts steps to the next update of a target network.
    has_memory: bool
    draws_noise: bool  # Whether it uses state-dependent noise even in evaluation.
    device: str


def sb3_facts(learner: Any, task: Any) -> Sb3Facts | None:
    """Asks a model, since a user's algorithm may do anything. Returns None for other learners."""
    if learner.kind != "sb3":
        return None
    # The learner has built such a model before, and has passed on its warnings.
    with warnings.catch_warnings(action="ignore"), learner.untrained_model(task) as model:
        return Sb3Facts(
            has_target_clock=hasattr(model.sb3, "_n_calls"),
            has_memory=hasattr(model.sb3.policy, "lstm_actor"),
            draws_noise=model.sb3.use_sde and not model.deterministic,
            device=model.sb3.device.type,
        )


def of_agents(sb3: Sb3Facts | None) -> str | None:
    """Returns the mark in the key of a stored agent, which at first lacked its target clock."""
    return "target clock" if sb3 and sb3.has_target_clock else None


def of_run(learner: Any, tasks: Sequence[Any], sb3: Sb3Facts | None, *, carried: bool) -> list[str]:
    """Returns the marks of one stage.

    Args:
      learner: The experiment's learner.
      tasks: All tasks that the stage trains or evaluates in.
      sb3: What `sb3_facts` says of the learner.
      carried: Whether another stage comes before this one.
    """
    marks = {}
    if learner.kind == "ppo":  # Both of these loops came to round differently.
        in_python = any(task.spec.python_callback for task in tasks)
        marks = {"python loop": in_python, "few kernels": learner.algorithm.strategy.vmapped}
        # Sampling from more than 64 actions also came to round differently.
        sizes = learner.algorithm.choices or [learner.algorithm.actions]
        marks["many actions"] = not learner.algorithm.continuous and max(sizes) > 64
    elif learner.kind == "sarsa":  # Its loop under `vmap` came to round differently.
        marks = {"bursts": learner.resources.runs_side_by_side() > 1}
    elif sb3:
        bounds = {np.array(task.spec.action_bounds or ()).tobytes() for task in tasks}
        firsts = any(task.spec.interface.get("first_action") for task in tasks)
        marks = {
            "target clock": carried and sb3.has_target_clock,
            "clipped observations": learner.settings.normalize,
            "memory in evaluation": sb3.has_memory,
            "noise in evaluation": sb3.draws_noise,
            "own actions": len(bounds) > 1 or (firsts and not learner.flattens),
            "centred actions": any(map(_is_off_centre, tasks)),
            f"on {sb3.device}": sb3.device != "cpu",
        }
    return [name for name, applies in marks.items() if applies]


def _is_off_centre(task: Any) -> bool:
    bounds = task.spec.action_bounds
    return bool(bounds) and not np.array_equal(bounds[0], -bounds[1])


def of_scores(tasks: Sequence[Any], *, has_function: bool) -> list[str]:
    """Returns the marks of a stage under the default teacher.

    Scores were wrong unless the user gave a function for them, or the domains were jaxcur's own.
    """
    is_ours = all(
        type(t.domain).__module__.startswith("jaxcur.") and not t.libraries for t in tasks
    )
    in_python = any(task.spec.python_callback for task in tasks)
    return ["scores"] if in_python or not (is_ours or has_function) else []
