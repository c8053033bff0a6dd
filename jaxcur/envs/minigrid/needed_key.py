"""Which of a level's keys `key_in_hand` hands over."""

import numpy as np

from jaxcur.envs.minigrid import encoding


def needed_key(cells: np.ndarray) -> tuple[int, int] | None:
    """Takes [x, y] cells, and returns the place of a key, or of the box that holds it.

    Of several, it is one that opens the room with the prize or the goal.
    """
    kinds, colours, _ = encoding.unpack(cells)
    held = cells >> encoding.CONTENTS_SHIFT
    keys = [(x, y, colours[x, y]) for y, x in np.argwhere((kinds == encoding.KEY).T).tolist()]
    keys += [(x, y, held[x, y] - 1) for y, x in np.argwhere(held.T).tolist()]
    if keys[1:]:
        wanted = _locks_around_the_prize(cells)
        keys.sort(key=lambda key: key[2] not in wanted)
    return keys[0][:2] if keys else None


def _locks_around_the_prize(cells: np.ndarray) -> set[int]:
    """Returns the colours of the first locked doors on any way from the prize or the goal."""
    from scipy import ndimage

    kinds, colours, states = encoding.unpack(cells)
    is_locked = (kinds == encoding.DOOR) & (states == encoding.LOCKED)
    prize = (cells & encoding.PRIZE > 0) | (kinds == encoding.GOAL)
    room = ndimage.binary_propagation(prize, mask=(kinds != encoding.WALL) & ~is_locked)
    return set(colours[is_locked & ndimage.binary_dilation(room)].tolist())
