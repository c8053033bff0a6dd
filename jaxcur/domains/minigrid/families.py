"""The easier variants of each class of MiniGrid level. A rule sees the level's own values."""

from collections.abc import Callable, Mapping
from typing import Any

from jaxcur.domains.minigrid import original
from jaxcur.domains.minigrid.domain import MiniGrid

Easier = dict[str, list[Any]]
_Own = Callable[[str], Any]
_AIDS: Easier = {"doors": ["open", "unlocked"], "key_in_hand": [True]}
_NEARER: Easier = {"start_within": [2, 5, 10]}


def _below(own: _Own, **values: list[Any]) -> Easier:
    return {key: [v for v in listed if v < own(key)] for key, listed in values.items()}


def _multi_room(own: _Own) -> Easier:
    counts = range(2, own("maxNumRooms"))
    rooms = [{"minNumRooms": count, "maxNumRooms": count} for count in counts]
    return {"rooms": rooms, **_below(own, maxRoomSize=[4, 6, 8])}


def _obstructed(own: _Own) -> Easier:
    flags = {key: [False] if own(key) else [] for key in ("key_in_box", "blocked")}
    quarters = _below(own, num_quarters=[1, 2]) if own("num_quarters") else {}
    aids = _AIDS if own("num_quarters") else {"doors": _AIDS["doors"]}
    return {**_below(own, room_size=[4, 5]), **quarters, **flags, **aids}


_RULES: Mapping[str, Callable[[_Own], Easier]] = {
    "EmptyEnv": lambda own: _below(own, size=[5, 6, 8, 11]),
    "DoorKeyEnv": lambda own: _below(own, size=[5, 6, 8, 11]) | _AIDS,
    "LavaGapEnv": lambda own: _below(own, size=[5, 6, 8, 11]),
    "CrossingEnv": lambda own: _below(own, size=[5, 7, 9], num_crossings=[1, 2, 3]),
    "MultiRoomEnv": _multi_room,
    "FourRoomsEnv": lambda own: _NEARER,
    "DistShiftEnv": lambda own: _NEARER,
    "LockedRoomEnv": lambda own: _AIDS | _NEARER,
    "UnlockEnv": lambda own: _below(own, room_size=[4, 5]) | {"key_in_hand": [True]},
    "UnlockPickupEnv": lambda own: _below(own, room_size=[4, 5]) | _AIDS,
    "BlockedUnlockPickupEnv": lambda own: (
        {"env": ["MiniGrid-UnlockPickup-v0"]} | _below(own, room_size=[4, 5]) | _AIDS
    ),
    "KeyCorridorEnv": lambda own: _below(own, room_size=[3, 4, 5], num_rows=[1, 2]) | _AIDS,
    "ObstructedMazeEnv": _obstructed,
}
# Here the colours tell the ball to fetch from those that block the doors.
_NEED_COLOURS = ("ObstructedMazeEnv", "LockedRoomEnv")


def _classes(domain: MiniGrid) -> list[str]:
    return [kind.__name__ for kind in original.constructor_of(domain.env).__mro__]


def easier_variants(domain: MiniGrid) -> Easier:
    """Returns a task's `easier` table. An aid that the task already has is no axis."""
    rule = next((_RULES[name] for name in _classes(domain) if name in _RULES), None)
    easier, given = rule(domain.own_value) if rule else {}, domain.aids.model_dump()
    return {
        key: values
        for key, values in easier.items()
        if values and not (key in _AIDS | _NEARER and given[key])
    }


def needs_colours(domain: MiniGrid) -> bool:
    return any(name in _NEED_COLOURS for name in _classes(domain))
