"""Makes and plays an environment before any training, to learn how it behaves.

The results are its `Facts`, the remedies that keep its instances repeatable and apart, and whether
it differs from a variant.
"""

import contextlib
import dataclasses
import functools
import inspect
import traceback
from collections.abc import Callable
from typing import Any

import numpy as np

from jaxcur.envs.gymnasium.attributes import ends_of, find_model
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
from jaxcur.errors import InputError, located
from jaxcur.parallel.shared_state import reachable


@dataclasses.dataclass(frozen=True, kw_only=True)
class Facts:
    """What is known about an environment, once it has been made and played.

    Attributes:
      spaces: Its variables and actions.
      probe: What repeated random play has shown.
      time_limit: Its own time limit, or a limit that does not cut its episodes short.
      limit_in_wrapper: Whether a `TimeLimit` sets that limit.
      limit_in_attribute: Whether the environment's own `max_steps` does.
      solved_at: The registered `reward_threshold`.
      uses_mujoco: Whether MuJoCo simulates the environment.
      is_bundled: Whether the environment's class comes with Gymnasium.
      published: The table of transitions in its attribute `P`.
      table: The same table, if that can stand for the environment.
    """

    spaces: Spaces
    probe: Probe
    time_limit: int
    limit_in_wrapper: bool
    limit_in_attribute: bool
    solved_at: float | None
    uses_mujoco: bool
    is_bundled: bool
    published: TransitionTable | None
    table: TransitionTable | None


def inspected(recipe: Recipe, label: str) -> tuple[Recipe, Facts]:
    """Makes and plays a recipe's environment.

    Args:
      recipe: The recipe as the user's keys give it.
      label: What error messages call the environment.

    Returns:
      The recipe with all remedies that it needs, and the facts of its environments.

    Raises:
      InputError: If the environment cannot be made, or its results could not be repeated.
    """
    try:
        recipe, env = _first_instance(recipe.checked())
    except Exception as error:  # The environment is the user's code.
        cause = str(error).partition(" was raised from")[0]
        if not cause:
            cause = f"{error!r} in {traceback.extract_tb(error.__traceback__)[-1].filename}"
        raise InputError(f"{label} cannot be made: {cause}") from None
    with located(label):
        recipe, facts = _with_remedies(recipe, env)
    if facts.probe.wrapper_keeps_state:
        raise InputError(
            f"{label}: a wrapper keeps state between episodes, as NormalizeObservation does, "
            "which neither evaluation nor a saved policy would have; remove it, and for "
            "statistics set normalize under [agent]"
        )
    return recipe, facts


def _find_facts(env: Any, make: Callable[[], Any], *, is_plain: bool) -> Facts:
    """Reads and closes `env`, and plays others from `make`. `is_plain` is the recipe's."""
    with contextlib.closing(env):
        inner = env.unwrapped
        spec = env.spec
        has_table = is_plain and seems_to_follow_its_table(env)
        grid = getattr(inner, "nrow", 0), getattr(inner, "ncol", 0)
        spaces = read_spaces(env, grid if has_table and grid[0] * grid[1] == len(inner.P) else None)
        observe = functools.partial(flat_observation, interface=spaces.interface)
        published = read_table(inner, observe) if has_table else None
        table = published if published and is_its_table(env) else None
        in_wrapper = _wrapper_limit(env)
        max_steps = getattr(inner, "max_steps", None)
    played = _probe_of_table(inner, make) if table else probe(make, spaces)
    in_attribute = max(played.max_steps, max_steps if isinstance(max_steps, int) else 0)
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
    """Compares two instances' tables. An environment that follows its table needs no play."""
    with contextlib.closing(make()) as other:
        return Probe(differs_as_made=other.unwrapped.P != inner.P)


def _wrapper_limit(env: Any) -> int | None:
    """Returns the limit of the environment's `TimeLimit`, or None if it has no such wrapper."""
    if env.spec:
        return env.spec.max_episode_steps
    # An environment that was not made from an id has no `spec`, even under a `TimeLimit`.
    if env.has_wrapper_attr("_max_episode_steps"):
        return env.get_wrapper_attr("_max_episode_steps")
    return None


def _first_instance(recipe: Recipe) -> tuple[Recipe, Any]:
    """Returns the recipe, with fixed draws if its constructor is random, and an instance."""
    with fixed_draws() as used:
        env = recipe.make()
    if used:  # The first time, that may come from a module which the constructor imports.
        env.close()
        with fixed_draws() as used:
            env = recipe.make()
    return dataclasses.replace(recipe, fixes_draws=bool(used)), env


def _with_remedies(recipe: Recipe, env: Any) -> tuple[Recipe, Facts]:
    """Returns the recipe with the remedies that it needs, and its facts. Closes `env`."""
    facts = _find_facts(env, recipe.make, is_plain=recipe.is_plain)
    names = facts.probe.global_generators
    is_affected = facts.probe.ignores_seed or facts.probe.is_disturbed
    of_program = is_affected and bool(reachable(recipe, KINDS))
    if names or of_program:
        recipe = dataclasses.replace(recipe, global_generators=names, program_generators=of_program)
        facts = _facts_of(recipe)
    probe = facts.probe
    if recipe.fixes_draws and (probe.keeps_state or probe.is_disturbed):
        # The draws may be meant to differ: they may be a port, or the seed of later noise.
        drawing = dataclasses.replace(recipe, fixes_draws=False)
        drawing_facts = _facts_of(drawing)
        if not drawing_facts.probe.differs_as_made:
            recipe, facts = drawing, drawing_facts
    if facts.probe.differs_as_made:
        raise InputError(
            "its constructor gives another environment each time, so no result could be repeated; "
            "pass it a seed or the layout, or draw in `reset` from `self.np_random`"
        )
    if facts.probe.is_disturbed:
        recipe = dataclasses.replace(recipe, own_process=True)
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
    recipe = dataclasses.replace(recipe, own_process=True)
    _check_apart(recipe, other, other_facts)
    return recipe


def _facts_of(recipe: Recipe) -> Facts:
    return _find_facts(recipe.make(), recipe.make, is_plain=recipe.is_plain)


def _disturbs(recipe: Recipe, other: Recipe, other_facts: Facts) -> bool:
    """Returns whether an instance of `recipe` changes what an instance of `other` gives."""
    return is_disturbed(
        make=lambda: placed(other, functools.partial(with_both_rewards, other.make)),
        make_other=lambda: placed(recipe, recipe.make),
        spaces=other_facts.spaces,
        alone=other_facts.probe.digest,
    )


def _check_apart(recipe: Recipe, other: Recipe, other_facts: Facts) -> None:
    """Raises `InputError` if separate processes do not keep the two recipes' instances apart."""
    placed(recipe, recipe.make).close()  # Raises the reason if no instance can be made.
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
    """Returns why MuJoCo ignores all that differs between two recipes, or "" if it may not."""
    # The physics may ignore one end of an attribute that is drawn, and still read the other.
    ends = ends_of([*first.attributes, *second.attributes])
    reasons = [_why_same(first.at_end(end), second.at_end(end)) for end in ends]
    return "" if None in reasons else next(filter(None, reasons), "")


def _why_same(first: Recipe, second: Recipe) -> str | None:
    """Returns None if the physics may differ, and an empty text if the recipes are equal."""
    others = {repr(dataclasses.replace(side, attributes={})) for side in (first, second)}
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
            our_numbers, their_numbers = (
                effective(side.model, side.field) if side else None for side in found
            )
            if not (
                our_numbers and their_numbers and np.array_equal(our_numbers[0], their_numbers[0])
            ):
                return None
            reason = our_numbers[1]
    return reason


def code_reads_a_difference(make_first: Callable[[], Any], make_second: Callable[[], Any]) -> bool:
    """Returns whether two environments differ in class, or in an attribute that a method names.

    Random play may never meet such a difference, as in the position of a goal.
    """
    with contextlib.closing(make_first()) as first, contextlib.closing(make_second()) as second:
        for env in (first, second):
            env.reset(seed=0)
        ours = vars(first.unwrapped)
        theirs = vars(second.unwrapped)
        differing = {
            name for name in ours | theirs if repr(ours.get(name)) != repr(theirs.get(name))
        }
    env_class = type(first.unwrapped)
    if env_class is not type(second.unwrapped):
        return True
    classes = [kind for kind in env_class.__mro__ if kind.__module__ != "gymnasium.core"]
    members = (
        value for kind in classes for name, value in vars(kind).items() if name != "__init__"
    )
    named = {
        name for method in filter(inspect.isfunction, members) for name in method.__code__.co_names
    }
    return bool(differing & (named - {"np_random", "spec"}))
