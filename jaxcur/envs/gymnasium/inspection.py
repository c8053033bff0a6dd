"""Makes and plays an environment before any training, to learn how it behaves.

The results are its `Facts`, the remedies that keep its instances repeatable and apart, and whether
it differs from a variant.
"""

import contextlib
import dataclasses
import functools
from collections.abc import Callable
from typing import Any

import numpy as np

from jaxcur.envs.gymnasium.attributes import at_end, ends_of, find_model
from jaxcur.envs.gymnasium.compiled_forms import (
    TransitionTable,
    is_its_table,
    read_table,
    seems_to_follow_its_table,
)
from jaxcur.envs.gymnasium.probe import (
    TIME_LIMIT,
    Probe,
    is_disturbed,
    own_length,
    probe,
    with_both_rewards,
)
from jaxcur.envs.gymnasium.recipe import Recipe
from jaxcur.envs.gymnasium.shared_objects import KINDS, fixed_draws
from jaxcur.envs.gymnasium.spaces import Spaces, read_spaces
from jaxcur.envs.mujoco_effects import effective
from jaxcur.envs.observations import flat_observation
from jaxcur.errors import InputError
from jaxcur.parallel.shared_state import reachable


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


def first_instance(recipe: Recipe) -> tuple[Recipe, Any]:
    """Returns the recipe, with fixed draws if its constructor draws at random, and its env."""
    with fixed_draws() as used:
        env = recipe.make()
    if used:  # The first time, that may come from a module which the constructor imports.
        env.close()
        with fixed_draws() as used:
            env = recipe.make()
    return recipe.replace(fixes_draws=bool(used)), env


def isolated(recipe: Recipe, env: Any) -> tuple[Recipe, Facts]:
    """Takes what `first_instance` returns, and closes that environment.

    Returns:
      The recipe with all remedies that it needs, and the facts of its environments.

    Raises:
      InputError: If no remedy works.
    """
    facts = find_facts(env, recipe.make, is_plain=recipe.is_plain)
    names = facts.probe.global_generators
    is_affected = facts.probe.ignores_seed or facts.probe.is_disturbed
    of_program = is_affected and bool(reachable(recipe, KINDS))
    if names or of_program:
        recipe = recipe.replace(global_generators=names, program_generators=of_program)
        facts = _facts_of(recipe)
    probe = facts.probe
    if recipe.fixes_draws and (probe.keeps_state or probe.is_disturbed):
        # The draws may be meant to differ: they may be a port, or the seed of later noise.
        drawing = recipe.replace(fixes_draws=False)
        drawing_facts = _facts_of(drawing)
        if not drawing_facts.probe.differs_as_made:
            recipe, facts = drawing, drawing_facts
    if facts.probe.differs_as_made:
        raise InputError(
            "its constructor gives another environment each time, so no result could be repeated; "
            "pass it a seed or the layout, or draw in `reset` from `self.np_random`"
        )
    if facts.probe.is_disturbed:
        recipe = recipe.replace(own_process=True)
        _check_apart(recipe, recipe, facts)
    return recipe, facts


def apart_from(recipe: Recipe, facts: Facts, other: Recipe, other_facts: Facts) -> Recipe:
    """Returns the recipe with a process for each instance, if it affects another task's instances.

    A constructor that keeps its arguments in a global does that, though its own instances agree.
    """
    probe = other_facts.probe
    can_be_compared = probe.digest and not probe.ignores_seed
    if recipe.own_process or other.own_process or facts.is_bundled or not can_be_compared:
        return recipe
    if not _disturbs(recipe, other, other_facts):
        return recipe
    recipe = recipe.replace(own_process=True)
    _check_apart(recipe, other, other_facts)
    return recipe


def _facts_of(recipe: Recipe) -> Facts:
    return find_facts(recipe.make(), recipe.make, is_plain=recipe.is_plain)


def _disturbs(recipe: Recipe, other: Recipe, other_facts: Facts) -> bool:
    return is_disturbed(
        make=lambda: placed(other, functools.partial(with_both_rewards, other.make)),
        make_other=lambda: placed(recipe, recipe.make),
        spaces=other_facts.spaces,
        alone=other_facts.probe.digest,
    )


def _check_apart(recipe: Recipe, other: Recipe, other_facts: Facts) -> None:
    placed(recipe, recipe.make).close()  # If that is impossible, it says why.
    if _disturbs(recipe, other, other_facts):
        raise InputError(
            "its instances affect each other even from separate processes, as through one file or "
            "server; give each instance a simulator of its own"
        )


def placed(recipe: Recipe, make: Callable[[], Any]) -> Any:
    """Returns the environment that `make` gives, in a new process if the recipe needs that."""
    if not recipe.own_process:
        return make()
    from jaxcur.envs.gymnasium.own_process import EnvInOwnProcess

    return EnvInOwnProcess(make)


def why_same_physics(first: Recipe, second: Recipe) -> str:
    """Returns nothing unless the recipes differ only in numbers that MuJoCo does not read."""
    # The physics may ignore one end of an attribute that is drawn, and still read the other.
    ends = ends_of([*first.attributes, *second.attributes])
    reasons = [_why_same(_at_end(first, end), _at_end(second, end)) for end in ends]
    return "" if None in reasons else next(filter(None, reasons), "")


def _at_end(recipe: Recipe, end: int) -> Recipe:
    return recipe.replace(attributes=at_end(recipe.attributes, end))


def _why_same(first: Recipe, second: Recipe) -> str | None:
    """Returns None if the physics may differ, and an empty text if the recipes are equal."""
    others = {repr(dataclasses.replace(each, attributes={})) for each in (first, second)}
    paths = [
        path
        for path in {**first.attributes, **second.attributes}
        if not np.array_equal(first.attributes.get(path, ()), second.attributes.get(path, ()))
    ]
    if len(others) > 1:
        return None
    if not paths:
        return ""
    with contextlib.closing(first.make()) as ours, contextlib.closing(second.make()) as theirs:
        for path in paths:
            found = [find_model(env.unwrapped, path) for env in (ours, theirs)]
            one, other = (effective(each.model, each.field) if each else None for each in found)
            if not (one and other and np.array_equal(one[0], other[0])):
                return None
            reason = one[1]
    return reason
