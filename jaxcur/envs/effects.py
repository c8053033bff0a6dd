"""Tells whether two variants of a task can behave differently. In doubt, they can."""

import contextlib
import inspect
from typing import Any

import jax
import numpy as np
from jax.interpreters import partial_eval

from jaxcur.envs.check import random_action
from jaxcur.envs.gymnasium.domain import Gymnasium
from jaxcur.envs.minigrid.domain import MiniGrid
from jaxcur.envs.protocol import Domain
from jaxcur.envs.task import Task


def behave_alike(first: Task, second: Task) -> bool:
    domains = first.domain, second.domain
    if first.max_steps != second.max_steps or not all(isinstance(d, Domain) for d in domains):
        return False
    if isinstance(first.domain, MiniGrid):
        return _equal(*(jax.tree.leaves([domain.sample, domain.levels]) for domain in domains))
    if isinstance(first.domain, Gymnasium) and first.traits.python_callback:
        return _play_alike(*domains) and not _read_attributes_differ(*domains)
    return _equal(*map(_program, (first, second)))


def _equal(first: list[Any], second: list[Any]) -> bool:
    def same(ours: Any, theirs: Any) -> bool:
        return np.array_equal(ours, theirs, equal_nan=np.asarray(ours).dtype.kind == "f")

    return len(first) == len(second) and all(map(same, first, second))


def _program(task: Task) -> list[Any]:
    """Returns the text and the constants of all that a step computes."""
    domain, action = task.compiled_form(), random_action(task.domain, np.random.default_rng(0))

    def play(key: jax.Array, action: jax.Array) -> Any:
        after, reward, terminal = domain.step(key, domain.reset(key), action)
        return after, reward, terminal, domain.observe(after)

    closed = jax.make_jaxpr(play)(jax.random.key(0), action)
    live, _ = partial_eval.dce_jaxpr(closed.jaxpr, [True] * len(closed.jaxpr.outvars))
    return [str(live), *closed.consts]


def _play_alike(first: Gymnasium, second: Gymnasium) -> bool:
    digests = first.facts.probe.digest, second.facts.probe.digest
    return bool(digests[0]) and digests[0] == digests[1] and first.wrappers == second.wrappers


def _read_attributes_differ(first: Gymnasium, second: Gymnasium) -> bool:
    """Random play may never meet a difference, such as a goal's place. The code would read it."""
    with contextlib.closing(first.make()) as ours, contextlib.closing(second.make()) as theirs:
        for env in (ours, theirs):
            env.reset(seed=0)
        own, other = vars(ours.unwrapped), vars(theirs.unwrapped)
        differing = {name for name in own | other if repr(own.get(name)) != repr(other.get(name))}
        kinds = [
            kind for kind in type(ours.unwrapped).__mro__ if kind.__module__ != "gymnasium.core"
        ]
    methods = (m for kind in kinds for name, m in vars(kind).items() if name != "__init__")
    read = {name for m in methods if inspect.isfunction(m) for name in m.__code__.co_names}
    return bool(differing & read - {"np_random", "spec"}) or type(ours.unwrapped) is not type(
        theirs.unwrapped
    )
