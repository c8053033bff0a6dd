"""A domain of the user's own draws itself through its optional member, `picture_of(state)`."""

import functools
from collections.abc import Callable
from typing import Any

import numpy as np

from jaxcur.envs.capabilities import Drawn
from jaxcur.envs.protocol import Domain, State
from jaxcur.errors import InputError

# A user's class may well use `draw`, `render` or `picture` for something else.
PICTURE_MEMBER = "picture_of"
_LEAST_SIDE = 320  # Pixels. A picture of one pixel for each cell would be too small to see.
_RULE = (
    f"{PICTURE_MEMBER}(state) should return an RGB image of shape (height, width, 3), with "
    "integers from 0 to 255 or floats from 0 to 1"
)


def drawing_of(domain: Any) -> Callable[[State], np.ndarray] | None:
    """Returns the function from a compiled domain's state to an RGB image, if there is one."""
    if isinstance(domain, Drawn):
        return domain.draw
    return functools.partial(own_picture, domain) if has_own_picture(domain) else None


def has_own_picture(domain: Any) -> bool:
    """Returns whether a domain has the optional method `picture_of`."""
    return isinstance(domain, Domain) and callable(getattr(domain, PICTURE_MEMBER, None))


def own_picture(domain: Any, state: State) -> np.ndarray:
    """Calls a domain's `picture_of`, outside `jit`, and checks what it returns.

    Args:
      domain: A domain with that member.
      state: One state, as `reset` or `step` returns it.

    Returns:
      A [height, width, 3] image of uint8. A small picture is enlarged by a whole factor.

    Raises:
      InputError: If the member fails, or returns anything but an image.
    """
    try:
        image = np.asarray(getattr(domain, PICTURE_MEMBER)(state))
    except Exception as error:  # The domain is the user's code.
        cause = str(error).partition("\n")[0]
        raise InputError(f"{_RULE}, but it raised {type(error).__name__}: {cause}") from error
    is_rgb = image.ndim == 3 and image.shape[2] == 3 and image.size > 0
    if not is_rgb or image.dtype.kind not in "iuf":
        raise InputError(f"{_RULE}, not {image.dtype} of shape {image.shape}")
    brightest = 1 if image.dtype.kind == "f" else 255
    if not ((image >= 0) & (image <= brightest)).all():
        raise InputError(f"{_RULE}, not {image.dtype} from {image.min():g} to {image.max():g}")
    pixels = np.rint(image * (255 / brightest)).astype(np.uint8)
    factor = max(1, _LEAST_SIDE // max(image.shape[:2]))
    return pixels.repeat(factor, axis=0).repeat(factor, axis=1)
