"""Makes Farama's own environments, and reads their levels."""

import pkgutil
import warnings
from collections.abc import Mapping, Sequence
from typing import Any, Literal

import jax
import numpy as np

from jaxcur import limits
from jaxcur.arguments import converted, named_parameters
from jaxcur.envs.minigrid import encoding
from jaxcur.envs.minigrid.needed_key import needed_keys
from jaxcur.envs.minigrid.rules import Level, Levels
from jaxcur.errors import InputError, NoSuchLevel, import_extra, keyword
from jaxcur.progress_bars import counted
from jaxcur.validation import Count, Schema

# The classes whose `step` we have, with the attribute that holds what there is to win.
_PRIZES = {
    "MiniGridEnv": None,
    "UnlockEnv": "door",
    "UnlockPickupEnv": "obj",
    "BlockedUnlockPickupEnv": "obj",
    "KeyCorridorEnv": "obj",
    "ObstructedMazeEnv": "obj",
}


class Simplifications(Schema):
    """Changes to each level that make a task easier."""

    doors: Literal["unlocked", "open"] | None = None
    key_in_hand: bool = False
    room_size: Count | None = None  # For the families whose constructor lacks it.
    start_within: Count | None = None  # The most cells on the way from the start to the goal.


def registered_id(name: str) -> str:
    """Takes an id with or without its prefix. Without a version, it means the latest."""
    import_extra("minigrid", "minigrid")
    registry, spellings = import_extra("gymnasium", "minigrid").registry, (name, f"MiniGrid-{name}")
    for spelling in spellings:
        if found := [s for s in registry.values() if spelling in (s.id, s.id.rpartition("-v")[0])]:
            return max(found, key=lambda spec: spec.version or 0).id
    return keyword("MiniGrid environment", name, [id for id in registry if "MiniGrid" in id])


def constructor_of(env: str) -> Any:
    entry = import_extra("gymnasium", "minigrid").spec(env).entry_point
    return pkgutil.resolve_name(entry) if isinstance(entry, str) else entry


def constructor_values(env: str) -> dict[str, Any]:
    """Returns the constructor's defaults, and the arguments that the id is registered with."""
    named = named_parameters(constructor_of(env)).items()
    defaults = {name: p.default for name, p in named if p.default is not p.empty}
    return defaults | import_extra("gymnasium", "minigrid").spec(env).kwargs


def make(env: str, arguments: Mapping[str, Any], simplifications: Simplifications) -> Any:
    """Returns the original environment, without wrappers."""
    import_extra("minigrid", "minigrid")
    # Positions must be tuples, and not all constructors say so.
    given = {k: tuple(v) if isinstance(v, list) else v for k, v in arguments.items()}
    given = converted(constructor_of(env), given)
    try:
        with warnings.catch_warnings(action="ignore", category=DeprecationWarning):
            made = import_extra("gymnasium", "minigrid").make(env, **given).unwrapped
    except Exception as error:  # Constructors assert, and some need further packages.
        cause = str(error).partition(" was raised from")[0] or "its constructor refuses them"
        raise NoSuchLevel(f"{env} cannot be made with {dict(arguments)}: {cause}") from None
    _prize_of(made, env)
    limits.enforce(made.agent_view_size, limits.MINIGRID_VIEW, "in agent_view_size", "lower it")
    if simplifications.room_size:
        if not hasattr(made, "room_size") or simplifications.room_size < 3:
            raise InputError(f"room_size: {env} has no rooms of that size")
        made.room_size, inner = simplifications.room_size, simplifications.room_size - 1
        made.width, made.height = inner * made.num_cols + 1, inner * made.num_rows + 1
    if simplifications.start_within:
        made.reset = _started_nearer(made, made.reset, simplifications.start_within)
    if simplifications.doors or simplifications.key_in_hand:
        made.reset = _simplified(made, made.reset, simplifications)
    return made


def _prize_of(made: Any, env: str = "") -> str | None:
    for method in ("step", "_reward", "gen_obs"):
        owner = next((kind for kind in type(made).__mro__ if method in vars(kind)), type(made))
        if not (owner.__module__.startswith("minigrid.") and owner.__name__ in _PRIZES):
            raise InputError(
                f"{env} has rules of its own ({owner.__name__}.{method}) that jaxcur lacks; run "
                'the original with domain = "gymnasium"'
            )
    return next(_PRIZES[kind.__name__] for kind in type(made).__mro__ if "step" in vars(kind))


def _started_nearer(made: Any, reset: Any, most: int) -> Any:
    def reset_nearer(**options: Any) -> tuple[Any, Any]:
        seen, info = reset(**options)
        things, width = made.grid.grid, made.grid.width
        prize = getattr(made, _prize_of(made) or "", None)
        ring = {
            i for i, each in enumerate(things) if each and (each is prize or each.type == "goal")
        }
        reached, free = set(ring), list[int]()
        for _ in range(most):  # Doors and objects on the way are passed through.
            around = {i + step for i in ring for step in (1, -1, width, -width)} - reached
            ring = {i for i in around if not things[i] or things[i].type not in ("wall", "lava")}
            reached, free = reached | ring, sorted(i for i in ring if not things[i]) or free
        if not free or made.agent_pos[0] + width * made.agent_pos[1] in reached:
            return seen, info
        made.agent_pos = divmod(int(made.np_random.choice(free)), width)[::-1]
        return made.gen_obs(), info

    return reset_nearer


def _simplified(made: Any, reset: Any, simplifications: Simplifications) -> Any:
    def reset_with_simplifications(**options: Any) -> tuple[Any, Any]:
        _, info = reset(**options)
        things = made.grid.grid
        if simplifications.key_in_hand and not made.carrying:
            level = level_of(made)
            found, x, y = needed_keys(np.reshape(level.cells, (1, level.side, level.side)))
            if found.size:
                holder = made.grid.get(x.item(), y.item())
                made.carrying = holder.contains or holder
                made.grid.set(x.item(), y.item(), None)
        for thing in things if simplifications.doors else ():
            if thing and thing.type == "door":
                is_prize = _prize_of(made) == "door" and thing is made.door
                thing.is_locked = False
                thing.is_open = simplifications.doors == "open" and not is_prize
        return made.gen_obs(), info

    return reset_with_simplifications


def level_of(made: Any) -> Level:
    """Reads the state that the original is in."""
    attribute = _prize_of(made)
    prize = attribute and getattr(made, attribute)

    def number(thing: Any) -> int:
        if thing is None:
            return encoding.EMPTY
        held = thing.contains
        if held is not None and held.type != "key":
            raise InputError(f"a box holds a {held.type}, and jaxcur's boxes hold only keys")
        contents = 0 if held is None else held.encode()[1] + 1
        marks = encoding.PRIZE * (thing is prize) + (contents << encoding.CONTENTS_SHIFT)
        return encoding.cell(*thing.encode()) + marks

    width, height = made.grid.width, made.grid.height
    side = max(8, 1 << (max(width, height) - 1).bit_length())  # Few shapes, few compilations.
    cells = np.full((side, side), encoding.cell(encoding.WALL, encoding.GREY), np.int16)
    cells[:width, :height] = np.reshape(list(map(number, made.grid.grid)), (height, width)).T
    return Level(
        cells=cells.ravel(),
        x=np.array(made.agent_pos[0], np.int32),
        y=np.array(made.agent_pos[1], np.int32),
        direction=np.array(made.agent_dir, np.int32),
        carried=np.array(number(made.carrying), np.int32),
        time=np.array(made.step_count, np.int32),
        limit=np.array(made.max_steps, np.int32),
        sees_through_walls=np.array(made.see_through_walls, bool),
    )


def generate(made: Any, seeds: Sequence[int]) -> Levels:
    """Returns the level of each seed. `made` is unusable afterwards."""
    made.gen_obs = lambda: None  # That would take most of the time.
    name, levels = made.spec.id, list[Level]()
    for seed in counted(seeds, f"Drawing levels of {name}"):
        try:
            made.reset(seed=seed)
        except Exception as error:  # Generators assert, and trust their arguments.
            raise NoSuchLevel(f"{name}: its generator fails on seed {seed}: {error!r}") from None
        levels.append(level_of(made))
    pool = jax.tree.map(lambda *fields: np.stack(fields)[None], *levels)
    return Levels(pool=pool, view=int(made.agent_view_size))
