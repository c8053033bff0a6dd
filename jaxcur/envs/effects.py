"""Tells whether two variants of a task can behave differently. Where that is unknown, they can."""

from typing import Any

import jax
import numpy as np
from jax.interpreters import partial_eval

from jaxcur.envs.built_in import LibraryDomain, random_action
from jaxcur.envs.protocol import Domain
from jaxcur.envs.task import Task


def why_alike(first: Task, second: Task) -> str:
    """Returns why the physics of both tasks are certain to be the same, or an empty string."""
    if type(first.domain) is not type(second.domain) or first.max_steps != second.max_steps:
        return ""
    return first.domain.why_like(second.domain) if isinstance(first.domain, LibraryDomain) else ""


def behave_alike(first: Task, second: Task) -> bool:
    """Returns whether the same actions are known to give the same episodes in both tasks."""
    domains = first.domain, second.domain
    if first.max_steps != second.max_steps or not all(isinstance(d, Domain) for d in domains):
        return False
    if isinstance(first.domain, LibraryDomain):
        verdict = first.domain.behaves_like(second.domain)
        if verdict is not None:
            return verdict
    return _equal(_program(first), _program(second))


def _equal(first: list[Any], second: list[Any]) -> bool:
    def same(ours: Any, theirs: Any) -> bool:
        return np.array_equal(ours, theirs, equal_nan=np.asarray(ours).dtype.kind == "f")

    return len(first) == len(second) and all(map(same, first, second))


def _program(task: Task) -> list[Any]:
    """Returns the text and the constants of all that a step computes."""
    domain, action = task.compiled_form(), random_action(task.domain, np.random.default_rng(0))
    # In training its arrays are JAX's, which a traced number can index.
    domain = jax.tree.map(lambda x: jax.numpy.asarray(x) if type(x) is np.ndarray else x, domain)

    def play(key: jax.Array, action: jax.Array) -> Any:
        after, *outcome = domain.step(key, domain.reset(key), action)
        return after, outcome, domain.observe(after)

    closed = jax.make_jaxpr(play)(jax.random.key(0), action)
    live, _ = partial_eval.dce_jaxpr(closed.jaxpr, [True] * len(closed.jaxpr.outvars))
    return [str(live), *closed.consts]
