"""The bounds of continuous actions, as float32 code can use them."""

import numpy as np

Bounds = tuple[np.ndarray, np.ndarray]  # The least and the greatest action, [actions] each.

# An environment that has no limit often declares a number such as 1e20 in place of infinity.
_ENDLESS_WIDTH = 1e12
# So many of its widths away from 0, float32 is left with about 10,000 numbers within a range.
_FAR_WIDTHS = 1000


def typical_range(bounds: Bounds) -> Bounds:
    """Returns finite bounds, within the given ones, in which to try actions at first.

    Where a side is open, that is the range of width 2 that is nearest to 0.
    """
    low, high = (np.asarray(bound, np.float64) for bound in bounds)
    is_open = high - low >= _ENDLESS_WIDTH
    centre = np.clip(0, low + 1, high - 1)
    return np.where(is_open, centre - 1, low), np.where(is_open, centre + 1, high)


def origin_of(bounds: Bounds) -> np.ndarray:
    """Returns the number from which a domain counts each entry of an action of a Box.

    A domain's actions are float32, which cannot tell apart the float64 actions from 1e9 to 1e9 + 1.
    Such an entry counts from its lower bound, and every other entry from 0.
    """
    low, high = bounds
    width = high.astype(np.float64) - low
    is_far = abs(low.astype(np.float64)) > _FAR_WIDTHS * width
    return np.where(is_far & (not np.can_cast(low.dtype, np.float32)), low, 0)


def float32_within(bounds: Bounds) -> Bounds:
    """Rounds inwards, so that a clipped action is within the bounds in their own type too."""
    low, high = bounds
    with np.errstate(over="ignore"):
        least, greatest = low.astype(np.float32), high.astype(np.float32)
        return (
            np.where(least < low, np.nextafter(least, np.float32(np.inf)), least),
            np.where(greatest > high, np.nextafter(greatest, np.float32(-np.inf)), greatest),
        )
