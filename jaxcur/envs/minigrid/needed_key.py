"""Which of a level's keys `key_in_hand` hands over."""

import functools

import numpy as np

from jaxcur.envs.minigrid import encoding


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
