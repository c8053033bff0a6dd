"""The easier variants of each class of MiniGrid level. A rule sees the level's own values."""

from collections.abc import Callable, Mapping
from typing import Any

from jaxcur.envs.minigrid import original
from jaxcur.envs.minigrid.domain import MiniGrid

Easier = dict[str, list[Any]]
_DOORS_AND_KEYS: Easier = {"doors": ["open", "unlocked"], "key_in_hand": [True]}
_NEARER: Easier = {"start_within": [2, 5, 10]}
_CENTRE_ROOM = (1, 1)  # Of a large ObstructedMaze. The keys are in the rooms beside it.


def _below(level: MiniGrid, **values: list[Any]) -> Easier:
    return {key: [v for v in listed if v < level.own_value(key)] for key, listed in values.items()}


def _multi_room(level: MiniGrid) -> Easier:
    counts = range(2, level.own_value("maxNumRooms"))
    rooms = [{"minNumRooms": count, "maxNumRooms": count} for count in counts]
    return {"rooms": rooms, **_below(level, maxRoomSize=[4, 6, 8])}


def _obstructed(level: MiniGrid) -> Easier:
    flags = {key: [False] if level.own_value(key) else [] for key in ("key_in_box", "blocked")}
    rooms = _below(level, room_size=[4, 5])
    return {**_smaller_mazes(level), **rooms, **flags, "doors": _DOORS_AND_KEYS["doors"]}


def _smaller_mazes(level: MiniGrid) -> Easier:
    """One door comes first, since the key that is found there always fits."""
    own = level.own_value
    if not (quarters := own("num_quarters")):
        return {}
    # A variant inherits the task's arguments, and the maze with one door takes none of these.
    if level.arguments.keys() & {"num_quarters", "agent_room", "num_rooms_visited"}:
        return _below(level, num_quarters=[1, 2])
    obstacles = "hb" if own("blocked") else "h" if own("key_in_box") else ""
    version = "v1" if "ObstructedMaze_Full_V1" in _classes(level) else "v0"
    is_smaller = {
        f"1Dl{obstacles}-v0": True,
        f"2Dlhb-{version}": quarters > 1 or tuple(own("agent_room")) == _CENTRE_ROOM,
        f"2Q-{version}": quarters > 2,
    }
    return {"env": [f"MiniGrid-ObstructedMaze-{name}" for name in is_smaller if is_smaller[name]]}


_RULES: Mapping[str, Callable[[MiniGrid], Easier]] = {
    "EmptyEnv": lambda level: _below(level, size=[5, 6, 8, 11]),
    "DoorKeyEnv": lambda level: _below(level, size=[5, 6, 8, 11]) | _DOORS_AND_KEYS,
    "LavaGapEnv": lambda level: _below(level, size=[5, 6, 8, 11]),
    "CrossingEnv": lambda level: _below(level, size=[5, 7, 9], num_crossings=[1, 2, 3]),
    "MultiRoomEnv": _multi_room,
    "FourRoomsEnv": lambda level: _NEARER,
    "DistShiftEnv": lambda level: _NEARER,
    "LockedRoomEnv": lambda level: _DOORS_AND_KEYS | _NEARER,
    "UnlockEnv": lambda level: _below(level, room_size=[4, 5]) | {"key_in_hand": [True]},
    "UnlockPickupEnv": lambda level: _below(level, room_size=[4, 5]) | _DOORS_AND_KEYS,
    "BlockedUnlockPickupEnv": lambda level: (
        {"env": ["MiniGrid-UnlockPickup-v0"]} | _below(level, room_size=[4, 5]) | _DOORS_AND_KEYS
    ),
    "KeyCorridorEnv": lambda level: (
        _below(level, room_size=[3, 4, 5], num_rows=[1, 2]) | _DOORS_AND_KEYS
    ),
    "ObstructedMazeEnv": _obstructed,
}
# Here the colours tell the ball to fetch from those that block the doors.
_NEED_COLOURS = ("ObstructedMazeEnv", "LockedRoomEnv")


def _classes(domain: MiniGrid) -> list[str]:
    return [kind.__name__ for kind in original.constructor_of(domain.env).__mro__]


def easier_variants(domain: MiniGrid) -> Easier:
    """Returns a task's `easier` table. A simplification that the task already has is no axis."""
    rule = next((_RULES[name] for name in _classes(domain) if name in _RULES), None)
    easier, given = rule(domain) if rule else {}, domain.simplifications.model_dump()
    return {
        key: values
        for key, values in easier.items()
        if values and not (key in _DOORS_AND_KEYS | _NEARER and given[key])
    }


def needs_colours(domain: MiniGrid) -> bool:
    return any(name in _NEED_COLOURS for name in _classes(domain))
