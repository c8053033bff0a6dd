"""Tells whether two variants of a task can behave differently. In doubt, they can."""

from typing import Any

import jax
import numpy as np
from jax.interpreters import partial_eval

from jaxcur.envs.protocol import Domain
from jaxcur.envs.task import Task
from jaxcur.envs.traits import BuiltInDomain, random_action


def why_alike(first: Task, second: Task) -> str:
    """Returns why the physics of both are certain to be the same, or else nothing."""
    explain = getattr(first.domain, "why_like", None)
    is_built_in = isinstance(first.domain, BuiltInDomain)
    is_comparable = (
        type(first.domain) is type(second.domain) and first.max_steps == second.max_steps
    )
    return explain(second.domain) if explain and is_built_in and is_comparable else ""


def behave_alike(first: Task, second: Task) -> bool:
    domains = first.domain, second.domain
    if first.max_steps != second.max_steps or not all(isinstance(d, Domain) for d in domains):
        return False
    own = (
        first.domain.behaves_like(second.domain)
        if isinstance(first.domain, BuiltInDomain)
        else None
    )
    if own is not None:
        return own
    return _equal(*map(_program, (first, second)))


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
