"""What an explorer needs of an environment: to go back to a state, and to play on from there."""

import abc
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from jaxcur.envs.observations import typical_range
from jaxcur.learners.ppo.algorithm import Algorithm, Weights
from jaxcur.learners.ppo.objective import RULED_OUT
from jaxcur.tasks.buffer import TaskValue
from jaxcur.xla.arrays import Tree

State = Any  # Only the simulator that saved it can read it. None stands for one that is not saved.
_HORIZON, _HORIZON_IF_CONTINUOUS = 16, 48  # A force needs many steps to move anything.
_FOLLOWS = 0.9  # The share of the policy's actions, in an environment that follows it.
_REPEATS, _REPEATS_IF_CONTINUOUS = 0.2, 0.9  # The chance that a random action is the last one.


class SeededTask(NamedTuple):
    """One way in which an episode can begin."""

    task: TaskValue
    seed: int


class Path(NamedTuple):
    """The steps from a level's first state. Fields [steps, ...]"""

    level: SeededTask
    actions: np.ndarray
    keys: np.ndarray  # For the chance in a compiled step.
    hashes: np.ndarray  # Of the state after each.

    def without_loops(self) -> "Path":
        """Equal hashes need not be equal states, so the result has to be played again."""
        last = {state: step for step, state in enumerate(self.hashes[:-1].tolist())}
        kept = [0]
        while kept[-1] < len(self.actions) - 1:
            kept.append(last[int(self.hashes[kept[-1]])] + 1)
        return Path(self.level, self.actions[kept], self.keys[kept], self.hashes[kept])


class Start(NamedTuple):
    level: SeededTask
    state: State
    time: int
    path: Callable[[], Path]  # The way to a state that is not saved.


class EpisodeProgress(NamedTuple):
    """An episode so far."""

    total: Any
    time: Any
    success: Any
    terminal: Any
    ended: Any


class Steps(NamedTuple):
    """Fields [steps, envs, ...]"""

    variables: Tree  # With one more row, for the states before the first step.
    kept: Tree  # False for a step that was taken back, or after the episode's end.
    actions: Tree
    keys: Tree
    hashes: Tree
    progress: EpisodeProgress


class Replay(NamedTuple):
    inputs: np.ndarray  # [steps, ...] the network's before each step, without any history
    progress: EpisodeProgress  # At the end.


Save = Callable[[np.ndarray, np.ndarray], Sequence[State]]  # Takes indices of steps and of envs.


class Simulator(abc.ABC):
    """Half of its environments follow the policy, and the others act at random.

    Attributes:
      levels, envs: How many levels are explored at once, and in how many environments each.
      horizon: The steps of one `explore`.
      steps: All that it has simulated, with every replay.
      way_back: In words.
    """

    levels: int
    envs: int
    way_back: str

    def __init__(self, algorithm: Algorithm, bounds: tuple[np.ndarray, np.ndarray] | None) -> None:
        self.steps, self._algorithm, self._bounds = 0, algorithm, bounds
        self.horizon = _HORIZON_IF_CONTINUOUS if algorithm.continuous else _HORIZON
        parts = algorithm.actions if algorithm.continuous else len(algorithm.choices)
        kind = np.float32 if algorithm.continuous else np.int32
        self.action = np.dtype((kind, (parts,) if parts else ()))

    @abc.abstractmethod
    def first_state(self, level: SeededTask) -> State: ...

    @abc.abstractmethod
    def explore(
        self, weights: Weights, starts: Sequence[Start], rng: np.random.Generator
    ) -> Iterator[tuple[Steps, Save]]:
        """Yields the steps in one part or several. A part can be saved until the next is asked."""

    @abc.abstractmethod
    def replay(self, paths: Sequence[Path], *, anew: bool = False) -> list[Replay]:
        """Plays each from its level's reset, until the episode ends. `anew` has other chance."""

    def cost(self, starts: Sequence[Start]) -> int:
        """Returns the most steps that `explore` can take."""
        return sum(self.horizon + start.time * (start.state is None) for start in starts)

    def distrust(self) -> None:  # noqa: B027
        """Says that a path which was found from saved states went otherwise from the reset."""

    def to_array(self, states: Sequence[State]) -> np.ndarray:
        """Returns a row of bytes for each. An empty row stands for a state that is not saved."""
        return np.empty((len(states), 0), np.uint8)

    def _draws(self, rng: np.random.Generator) -> tuple[np.ndarray, np.ndarray]:
        """Returns the arguments of `choose`, for each step."""
        shape = self.horizon, self.levels * self.envs
        follows = (rng.random(shape) < _FOLLOWS) & (np.arange(shape[1]) % 2 == 0)
        is_new = rng.random(shape) > (_REPEATS_IF_CONTINUOUS if self._bounds else _REPEATS)
        sources = np.maximum.accumulate(is_new * np.arange(shape[0])[:, None])
        size = *shape, *self.action.shape
        random, own = 0.99999 * rng.random((2, *size))  # As in `Algorithm.noise`.
        if self._bounds:
            low, high = typical_range(self._bounds)
            random, own = low + random * (high - low), rng.standard_normal(size)
        noise = random[sources, np.arange(shape[1])]
        noise[follows] = own[follows]
        return follows, noise.astype(np.float32)


def choose(
    algorithm: Algorithm,
    weights: Weights,
    inputs: jax.Array,
    memory: Tree,
    follows: jax.Array,
    noise: jax.Array,
) -> tuple[jax.Array, Tree]:
    """Returns the actions and the next memory. Continuous `noise` is itself a random action.

    A history still needs the actions, once they have been clipped.
    """
    firsts = jnp.zeros(len(inputs), bool)
    inputs, memory = algorithm.history.recall(inputs, memory, firsts, jnp)
    policy, _, memory = algorithm.forward(weights, inputs, memory, firsts)
    follows = jnp.expand_dims(follows, range(1, policy.outputs.ndim))
    if algorithm.continuous:
        return jnp.where(follows, policy.act(noise), noise), memory
    logits = jnp.where(follows | (policy.outputs == RULED_OUT), policy.outputs, 0)
    return policy._replace(outputs=logits).act(noise), memory
