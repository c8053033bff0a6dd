"""What is learned of an environment by making it and playing it, before any training."""

import contextlib
import dataclasses
import functools
from collections.abc import Callable
from typing import Any

from jaxcur.envs.gymnasium.probe import TIME_LIMIT, Probe, own_length, probe
from jaxcur.envs.gymnasium.spaces import Spaces, read_spaces
from jaxcur.envs.gymnasium.transition_table import (
    TransitionTable,
    is_its_table,
    read_table,
    seems_to_follow_its_table,
)
from jaxcur.envs.observations import flat_observation


@dataclasses.dataclass(frozen=True, kw_only=True)
class Facts:
    spaces: Spaces
    probe: Probe
    time_limit: int
    limit_in_wrapper: bool  # Whether a `TimeLimit` sets it.
    limit_in_attribute: bool  # Whether the environment's own `max_steps` does.
    solved_at: float | None
    uses_mujoco: bool
    is_bundled: bool  # Whether its class comes with Gymnasium.
    published: TransitionTable | None  # Its `P`.
    table: TransitionTable | None  # The same, if it can stand for the environment.


def find_facts(env: Any, make: Callable[[], Any], *, is_plain: bool) -> Facts:
    """Closes `env`. `is_plain` says that it is a registered one, with nothing added."""
    with contextlib.closing(env):
        inner, spec = env.unwrapped, env.spec
        has_table = is_plain and seems_to_follow_its_table(env)
        grid = getattr(inner, "nrow", 0), getattr(inner, "ncol", 0)
        spaces = read_spaces(env, grid if has_table and grid[0] * grid[1] == len(inner.P) else None)
        observe = functools.partial(flat_observation, interface=spaces.interface)
        published = read_table(inner, observe) if has_table else None
        table = published if published and is_its_table(env) else None
        in_wrapper, own = _wrapper_limit(env), getattr(inner, "max_steps", None)
    played = _probe_of_table(inner, make) if table else probe(make, spaces)
    in_attribute = max(played.max_steps, own if isinstance(own, int) else 0)
    return Facts(
        spaces=spaces,
        probe=played,
        time_limit=in_wrapper or in_attribute or (TIME_LIMIT if table else own_length(make)),
        limit_in_wrapper=bool(in_wrapper),
        limit_in_attribute=bool(in_attribute and not in_wrapper),
        solved_at=spec and spec.reward_threshold,
        uses_mujoco=type(getattr(inner, "data", None)).__module__.startswith("mujoco"),
        is_bundled=type(inner).__module__.startswith("gymnasium.envs."),
        published=published,
        table=table,
    )


def _probe_of_table(inner: Any, make: Callable[[], Any]) -> Probe:
    """An environment that follows its table needs no play. Only its constructor can vary."""
    with contextlib.closing(make()) as other:
        return Probe(differs_as_made=other.unwrapped.P != inner.P)


def _wrapper_limit(env: Any) -> int | None:
    """An environment that was not made from an id has no `spec`, even under a `TimeLimit`."""
    if env.spec:
        return env.spec.max_episode_steps
    return (
        env.get_wrapper_attr("_max_episode_steps")
        if env.has_wrapper_attr("_max_episode_steps")
        else None
    )
