"""A compiled domain with the calls of a Gymnasium environment, for code that is in Python."""

from typing import Any

import jax
import numpy as np

from jaxcur.envs import dynamics
from jaxcur.envs.pictures import drawing_of
from jaxcur.envs.task import Task
from jaxcur.envs.tracing import DomainArgument, random_key
from jaxcur.xla.arrays import Tree


class SteppedDomain:
    """Plays a task's compiled domain through `reset`, `step` and `render`, with no time limit.

    An observation is the vector of the domain's variables. If `seeds_are_keys`, an episode with a
    seed begins as `domain.reset(jax.random.key(seed))` does.
    """

    def __init__(self, task: Task, *, seeds_are_keys: bool = False) -> None:
        self._seeds_are_keys = seeds_are_keys
        self._domain = jax.device_put(DomainArgument.of(task.domain))
        self._draw = drawing_of(task.domain)
        self._rng, self._state = np.random.default_rng(), None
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
