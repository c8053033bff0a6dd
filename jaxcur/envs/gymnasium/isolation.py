"""Finds what an environment needs, so that it repeats itself and no other instance affects it."""

import functools
from collections.abc import Callable
from typing import Any

from jaxcur.envs.gymnasium.facts import Facts, find_facts
from jaxcur.envs.gymnasium.generators import KINDS, fixed_draws
from jaxcur.envs.gymnasium.probe import is_disturbed, with_both_rewards
from jaxcur.envs.gymnasium.recipe import Recipe
from jaxcur.errors import InputError
from jaxcur.parallel.shared_state import reachable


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
