"""A MiniGrid cell as one number."""

from typing import Any

# The numbers of `minigrid.core.constants`.
KINDS = UNSEEN, EMPTY, WALL, FLOOR, DOOR, KEY, BALL, BOX, GOAL, LAVA = range(10)
OPEN, CLOSED, LOCKED = range(3)
GREY, COLOURS = 5, 6

APPEARANCES = 384  # All that an agent sees of a cell is in its lowest nine bits, and below this.
PRIZE = 1 << 9  # On the object to fetch, or the door to open.
CONTENTS_SHIFT = 10  # A box holds a key of colour n as n + 1.


def cell(kind: Any, colour: Any = 0, state: Any = 0) -> Any:
    return kind + 16 * colour + 128 * state


def kind_of(cells: Any) -> Any:
    return cells & 15


def unpack(cells: Any) -> tuple[Any, Any, Any]:
    return kind_of(cells), (cells >> 4) & 7, (cells >> 7) & 3
