"""Steps and draws a compiled domain from Python, one state at a time.

A domain of the user's own draws itself through its optional member, `picture_of(state)`.
"""

import functools
from collections.abc import Callable
from typing import Any

import jax
import numpy as np

from jaxcur.envs import dynamics
from jaxcur.envs.capabilities import Drawn
from jaxcur.envs.dynamics import DomainArgument, random_key
from jaxcur.envs.protocol import Domain, State
from jaxcur.envs.task import Task
from jaxcur.errors import InputError
from jaxcur.xla.arrays import Tree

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


class SteppedDomain:
    """Plays a task's compiled domain through `reset`, `step` and `render`, with no time limit.

    An observation is the vector of the domain's variables. If `seeds_are_keys`, an episode with a
    seed begins as `domain.reset(jax.random.key(seed))` does.
    """

    def __init__(self, task: Task, *, seeds_are_keys: bool = False) -> None:
        self._seeds_are_keys = seeds_are_keys
        self._domain = jax.device_put(DomainArgument.of(task.domain))
        self._draw = drawing_of(task.domain)
        self._rng = np.random.default_rng()
        self._state = None
        if task.spec.has_masks:
            self.action_masks = lambda: np.asarray(_mask(self._domain, self._state))

    def _words(self) -> np.ndarray:
        return self._rng.integers(2**32, size=2, dtype=np.uint32)

    def reset(self, *, seed: int | None = None, options: Any = None) -> tuple[Any, dict[str, Any]]:
        self._rng = self._rng if seed is None else np.random.default_rng(seed)
        words = (
            np.array([0, seed], np.uint32)
            if self._seeds_are_keys and seed is not None
            else self._words()
        )
        self._state, seen = _reset(self._domain, words)
        return np.asarray(seen), {}

    def step(self, action: Any) -> tuple[Any, float, bool, bool, dict[str, Any]]:
        action = np.ravel(action) if np.ndim(action) else np.int32(action)
        self._state, *outcome = _step(self._domain, self._words(), self._state, action)
        seen, reward, terminal, cut, success = map(np.asarray, outcome)
        info = {} if np.isnan(success) else {"is_success": success}
        return seen, float(reward), bool(terminal), bool(cut), info

    def render(self) -> np.ndarray:
        assert self._draw
        return self._draw(self._state)

    def has_wrapper_attr(self, name: str) -> bool:
        return hasattr(self, name)

    def get_wrapper_attr(self, name: str) -> Any:
        return getattr(self, name)

    def close(self) -> None:
        pass


@jax.jit
def _reset(argument: DomainArgument, words: jax.Array) -> Tree:
    state = argument.domain.reset(random_key(words))
    return state, argument.domain.observe(state)


@jax.jit
def _step(argument: DomainArgument, words: jax.Array, state: Tree, action: jax.Array) -> Tree:
    domain = argument.domain
    after, reward, terminal, success = dynamics.transition(domain, random_key(words), state, action)
    return (
        after,
        domain.observe(after),
        reward,
        terminal,
        dynamics.truncated(domain, after),
        success,
    )


@jax.jit
def _mask(argument: DomainArgument, state: Tree) -> jax.Array:
    return argument.domain.action_mask(state)  # type: ignore[attr-defined]
