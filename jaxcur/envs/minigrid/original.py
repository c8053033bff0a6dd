"""Makes Farama's own environments, simplifies them, and reads their levels.

Farama's generators are slow, so each `Pool` of levels is drawn once and kept on disk.
"""

import contextlib
import dataclasses
import functools
import hashlib
import importlib.metadata
import json
import pkgutil
import time
import warnings
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any, Literal

import jax
import loky
import numpy as np
import platformdirs

from jaxcur import limits
from jaxcur.arguments import converted, named_parameters
from jaxcur.envs.minigrid import encoding
from jaxcur.envs.minigrid.rules import Level, Levels
from jaxcur.errors import InputError, NoSuchLevel, TrainingError, import_extra, keyword
from jaxcur.files import output_folder, read_bytes, write_bytes
from jaxcur.parallel.processes import code_stamp, process_pool
from jaxcur.progress_bars import counted
from jaxcur.storage.archive import Archive, read_archive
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

_FORMAT = 1  # Raise this with any change to how a level is read from the original.
_SECONDS_WORTH_PROCESSES = 6  # Processes take two or three seconds to start.


class Simplifications(Schema):
    """Changes to each level that make a task easier."""

    doors: Literal["unlocked", "open"] | None = None
    key_in_hand: bool = False
    room_size: Count | None = None  # For the families whose constructor lacks it.
    start_within: Count | None = None  # The most cells on the way from the start to the goal.


def registered_id(name: str) -> str:
    """Takes an id with or without its prefix. Without a version, it means the latest."""
    import_extra("minigrid", "minigrid")
    registry = import_extra("gymnasium", "minigrid").registry
    spellings = (name, f"MiniGrid-{name}")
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
    keywords = {k: tuple(v) if isinstance(v, list) else v for k, v in arguments.items()}
    keywords = converted(constructor_of(env), keywords)
    try:
        with warnings.catch_warnings(action="ignore", category=DeprecationWarning):
            made = import_extra("gymnasium", "minigrid").make(env, **keywords).unwrapped
    except Exception as error:  # Constructors assert, and some need further packages.
        cause = str(error).partition(" was raised from")[0] or "its constructor refuses them"
        raise NoSuchLevel(f"{env} cannot be made with {dict(arguments)}: {cause}") from None
    _prize_of(made, env)
    limits.enforce(made.agent_view_size, limits.MINIGRID_VIEW, "in agent_view_size", "lower it")
    if simplifications.room_size:
        if not hasattr(made, "room_size") or simplifications.room_size < 3:
            raise InputError(f"room_size: {env} has no rooms of that size")
        made.room_size = simplifications.room_size
        inner = simplifications.room_size - 1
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
            i
            for i, thing in enumerate(things)
            if thing and (thing is prize or thing.type == "goal")
        }
        reached = set(ring)
        free = list[int]()
        for _ in range(most):  # Doors and objects on the way are passed through.
            around = {i + step for i in ring for step in (1, -1, width, -width)} - reached
            ring = {i for i in around if not things[i] or things[i].type not in ("wall", "lava")}
            reached = reached | ring
            free = sorted(i for i in ring if not things[i]) or free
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
    made.gen_obs = lambda: None  # Observations would take most of the time.
    name = made.spec.id
    levels = list[Level]()
    for seed in counted(seeds, f"Drawing levels of {name}"):
        try:
            made.reset(seed=seed)
        except Exception as error:  # Generators assert, and trust their arguments.
            raise NoSuchLevel(f"{name}: its generator fails on seed {seed}: {error!r}") from None
        levels.append(level_of(made))
    pool = jax.tree.map(lambda *fields: np.stack(fields)[None], *levels)
    return Levels(pool=pool, view=int(made.agent_view_size))


def needed_keys(cells: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Finds in each level a key, or the box that holds it.

    Of several keys, it is one that opens the room with the prize or the goal.

    Args:
      cells: [levels, x, y]

    Returns:
      The indices of the levels that have a key, and the x and the y of each one's key.
    """
    has_key = (encoding.kind_of(cells) == encoding.KEY) | (cells >> encoding.CONTENTS_SHIFT > 0)
    levels, x, y = np.unravel_index(np.flatnonzero(has_key), cells.shape)
    levels, firsts, counts = np.unique(levels, return_index=True, return_counts=True)
    x, y = x[firsts], y[firsts]
    for row in np.flatnonzero(counts > 1):
        level = np.asarray(cells[levels[row]], np.int16)
        x[row], y[row] = _best_of_several(level.tobytes(), len(level))
    return levels, x, y


@functools.lru_cache(maxsize=4096)  # Variants that differ only in their doors share their levels.
def _best_of_several(level: bytes, side: int) -> tuple[int, int]:
    cells = np.frombuffer(level, np.int16).reshape(side, side)
    kinds, colours, _ = encoding.unpack(cells)
    held = cells >> encoding.CONTENTS_SHIFT
    keys = [(x, y, colours[x, y]) for y, x in np.argwhere((kinds == encoding.KEY).T).tolist()]
    keys += [(x, y, held[x, y] - 1) for y, x in np.argwhere(held.T).tolist()]
    wanted = _locks_around_the_prize(cells)
    return min(keys, key=lambda key: key[2] not in wanted)[:2]


def _locks_around_the_prize(cells: np.ndarray) -> set[int]:
    """Returns the colours of the first locked doors on any way from the prize or the goal."""
    from scipy import ndimage

    kinds, colours, states = encoding.unpack(cells)
    is_locked = (kinds == encoding.DOOR) & (states == encoding.LOCKED)
    prize = (cells & encoding.PRIZE > 0) | (kinds == encoding.GOAL)
    room = ndimage.binary_propagation(prize, mask=(kinds != encoding.WALL) & ~is_locked)
    return set(colours[is_locked & ndimage.binary_dilation(room)].tolist())


@dataclasses.dataclass(frozen=True, eq=False)
class Pool:
    """The levels of some seeds, before any door is opened or key handed over."""

    env: str
    arguments: Mapping[str, Any]
    simplifications: Simplifications  # Without those of `with_simplifications`.
    seeds: range

    @functools.cached_property
    def file(self) -> Path | None:
        """None where the user's own code has a part in the levels, since that may change."""
        if not constructor_of(self.env).__module__.startswith("minigrid."):
            return None
        values = constructor_values(self.env) | dict(self.arguments)
        parts = [_FORMAT, _versions(), constructor_of(self.env).__name__, values]
        try:
            text = json.dumps(
                [*parts, self.simplifications.model_dump(exclude_defaults=True), repr(self.seeds)],
                sort_keys=True,
                default=_class_name,
            )
        except TypeError:
            return None
        name = hashlib.blake2b(text.encode(), digest_size=16).hexdigest()
        return platformdirs.user_cache_path("jaxcur") / "levels" / f"{name}.npz"

    def levels(self) -> Levels:
        if self.file:
            with contextlib.suppress(InputError):  # The file may be absent or damaged.
                header, arrays, _ = read_archive(read_bytes(self.file), "pool", ["pool"], _FORMAT)
                return Levels(pool=Level(**arrays), view=header["view"])
        made = make(self.env, self.arguments, self.simplifications)
        levels = generate(made, self.seeds)
        if self.file:
            header = {"kind": "pool", "format": _FORMAT, "view": levels.view}
            # The cache may be read-only or full.
            with contextlib.suppress(InputError, TrainingError):
                output_folder(self.file.parent)
                write_bytes(self.file, Archive(header, vars(levels.pool)).to_bytes())
        return levels


@functools.cache
def _versions() -> list[str]:
    return list(map(importlib.metadata.version, ("minigrid", "gymnasium", "numpy")))


def _class_name(value: object) -> str:
    if isinstance(value, type) and value.__module__.startswith("minigrid."):
        return value.__name__
    raise TypeError


def draw_ahead(pools: Iterable[Pool]) -> None:
    """Fills the cache, on all cores if the first pool shows that to be worth it."""
    missing = list({p.file: p for p in pools if p.file and not p.file.exists()}.values())
    if len(missing) < 3 or loky.cpu_count() == 1:
        return
    started = time.perf_counter()
    _draw(missing.pop(len(missing) // 2))
    if (time.perf_counter() - started) * len(missing) > _SECONDS_WORTH_PROCESSES:
        workers = process_pool(min(loky.cpu_count(), len(missing)), code_stamp(), cpu_only=True)
        drawn = workers.map(_draw, missing[::-1])  # The last are the slowest.
        list(counted(drawn, "Drawing pools of levels", len(missing)))


def _draw(pool: Pool) -> None:
    with contextlib.suppress(InputError):  # Whoever needs the pool meets it again.
        pool.levels()


def with_simplifications(levels: Levels, simplifications: Simplifications) -> Levels:
    """Does to a whole pool what `make` does to each level, so that one draw serves all."""
    pool, side = levels.pool, levels.pool.side
    cells = np.array(pool.cells[0])
    carried = np.array(pool.carried[0])
    if simplifications.key_in_hand:
        grids = cells.reshape(-1, side, side)  # A view, so that changes reach `cells`.
        empty_handed = np.flatnonzero(carried == encoding.EMPTY)
        found, x, y = needed_keys(grids[empty_handed])
        rows = empty_handed[found]
        holders = grids[rows, x, y]
        held = holders >> encoding.CONTENTS_SHIFT
        carried[rows] = np.where(held > 0, encoding.cell(encoding.KEY, held - 1), holders)
        grids[rows, x, y] = encoding.EMPTY
    if simplifications.doors:
        is_door = encoding.kind_of(cells) == encoding.DOOR
        doors = cells[is_door]
        _, colours, _ = encoding.unpack(doors)
        prize = doors & encoding.PRIZE
        is_open = (simplifications.doors == "open") & (prize == 0)
        states = np.where(is_open, encoding.OPEN, encoding.CLOSED)
        cells[is_door] = encoding.cell(encoding.DOOR, colours, states) + prize
    changed = dataclasses.replace(pool, cells=cells[None], carried=carried[None])
    return Levels(pool=changed, view=levels.view)
