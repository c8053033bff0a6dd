"""Makes a final task's variants, and refuses any that one agent could not also play."""

import dataclasses
import math
import warnings
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from jaxcur.arguments import named_parameters
from jaxcur.envs.built_in import BuiltInDomain, spec_of
from jaxcur.envs.domain_keys import own_value, variant
from jaxcur.envs.protocol import Domain
from jaxcur.envs.task import Task
from jaxcur.errors import InputError, NoSuchLevel, ResultWarning
from jaxcur.experiments.axis_tables import TaskAxis
from jaxcur.tasks.values import label

STAGES_IN_A_RUN = 5  # In a search, a variant is trained for this part of the final task's length.
Place = tuple[int, ...]


class Variants:
    def __init__(self, final: Task, axes: Sequence[TaskAxis]) -> None:
        self.final, self._limit = final, _chosen_limit(final)
        # A user's `make` gets a value for every axis, since it may have no defaults.
        self._own: dict[str, Any] = {}
        for each in axes if final.make else ():
            own = (
                each.own if each.axis.is_ordered else own_value(final.domain, final.make, each.key)
            )
            self._own |= own if each.of_tables and isinstance(own, Mapping) else {each.key: own}

    def made(self, name: str, changes: Mapping[str, Any], place: Place = (0,)) -> Task:
        if not changes:
            return self.final
        final, changes = self.final, dict(changes)
        limit = changes.pop("max_steps", self._limit)
        if final.make:
            own = {k: v for k, v in self._own.items() if v is not None and k != "max_steps"}
            takes_limit = "max_steps" in named_parameters(final.make)
            changes = (
                own | changes | ({"max_steps": limit or final.max_steps} if takes_limit else {})
            )
        with warnings.catch_warnings(action="ignore", category=ResultWarning):
            try:
                is_same = not (changes or final.make)
                domain = final.domain if is_same else variant(final.domain, final.make, changes)
            except NoSuchLevel:
                raise
            except Exception as error:  # The domain may be the user's code.
                cause = error if isinstance(error, InputError) else repr(error)
                raise InputError(f"{name}: {cause}") from None
            length: dict[str, Any] = {final.unit: math.ceil(final.length / STAGES_IN_A_RUN)}
            variables = final.variables or _ranges_of_the_final(final, domain)
            task = Task(name, domain, max_steps=limit, variables=variables, place=place, **length)
        if isinstance(domain, Domain) and (difference := _difference_in_spaces(task, final)):
            raise InputError(
                f"{name} changes the {difference}, and one agent needs the same in all"
            )
        return apart_from(task, final)

    def at(self, each: TaskAxis, value: Any, others: Mapping[str, Any] | None = None) -> Task:
        return self.made(
            f"{label(each.key)}={label(value)}", {**(others or {}), **each.changes(value)}
        )


def apart_from(task: Task, final: Task) -> Task:
    """Returns the task, with a process for each environment if they would affect the final's."""
    if not (task.spec.python_callback and final.spec.python_callback):
        return task
    domain = task.domain.apart_from(final.domain)
    return task if domain is task.domain else dataclasses.replace(task, domain=domain)


def _chosen_limit(final: Task) -> int | None:
    """A limit that the user has set holds for all variants. Otherwise each has its own."""
    is_built_in = isinstance(final.domain, BuiltInDomain)
    spec = spec_of(variant(final.domain, None, {})) if is_built_in else final.spec
    return None if final.max_steps == spec.time_limit else final.max_steps


def _ranges_of_the_final(final: Task, domain: Any) -> dict[str, Any] | None:
    """Where a variant declares other bounds, the final task's scale its variables too."""
    if not isinstance(domain, Domain) or final.spec.is_grid:
        return None
    ours, theirs = list(domain.variables), list(final.domain.variables)
    if ours == theirs or [v.name for v in ours] != [v.name for v in theirs]:
        return None
    bounded = (v for v in theirs if np.isfinite([v.low, v.high]).all() and v.low != v.high)
    return {v.name: {} for v in theirs} | {v.name: {"range": [v.low, v.high]} for v in bounded}


def _difference_in_spaces(task: Task, final: Task) -> str:
    def observations(each: Task) -> list[tuple[str, int]]:
        return [(variable.name, variable.categories) for variable in each.domain.variables]

    def actions(each: Task) -> tuple[object, ...]:
        return len(each.domain.actions), not each.spec.action_bounds, each.spec.action_choices

    if actions(task) != actions(final):
        return "action space"
    return (
        ""
        if final.spec.is_map or observations(task) == observations(final)
        else "observation space"
    )
