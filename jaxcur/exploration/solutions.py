"""The latest solutions, from which the agent's batches for imitation are drawn."""

import collections
from typing import NamedTuple

import numpy as np

from jaxcur.learners.ppo.session import Examples
from jaxcur.storage.archive import Arrays

MOST_SOLUTIONS = 256
MOST_BYTES = 64 * 2**20
_IN_A_BATCH = 128  # How many solutions are drawn for one batch of examples.


class Solution(NamedTuple):
    """An episode for the agent to imitate."""

    inputs: np.ndarray  # [steps, ...], the network's inputs.
    actions: np.ndarray  # [steps, ...]
    total: float  # Its return, or infinity if it is worth imitating whatever the agent's is.


class Demo(NamedTuple):
    """An episode that the user has given. The arrays are [steps, ...]."""

    variables: np.ndarray
    masks: np.ndarray  # There are no columns unless the task has masks.
    actions: np.ndarray
    total: float  # As in a `Solution`.


class Demos(NamedTuple):
    """The user's demonstrations."""

    episodes: list[Demo]
    steps: int  # The steps that replaying the episodes took.


class Solutions:
    """Keeps the latest solutions, up to a number and a size in bytes."""

    def __init__(self) -> None:
        self._kept = collections.deque[Solution]()
        self._bytes = 0

    def add(self, solution: Solution) -> None:
        self._kept.append(solution)
        self._bytes += solution.inputs.nbytes
        while len(self._kept) > MOST_SOLUTIONS or (
            self._bytes > MOST_BYTES and len(self._kept) > 1
        ):
            self._bytes -= self._kept.popleft().inputs.nbytes

    def better_than(self, total: float) -> list[Solution]:
        """Returns the solutions whose return is above `total`."""
        return [solution for solution in self._kept if solution.total > total]

    def to_arrays(self) -> dict[str, np.ndarray]:
        if not self._kept:
            return {}
        inputs, actions, totals = zip(*self._kept, strict=True)
        return {
            "inputs": np.concatenate(inputs),
            "actions": np.concatenate(actions),
            "lengths": np.array(list(map(len, actions))),
            "returns": np.array(totals),
        }

    def from_arrays(self, arrays: Arrays) -> None:
        self._kept = collections.deque()
        self._bytes = 0
        if arrays:
            cuts = np.cumsum(arrays["lengths"])[:-1]
            parts = np.split(arrays["inputs"], cuts), np.split(arrays["actions"], cuts)
            for fields in zip(*parts, arrays["returns"].tolist(), strict=True):
                self.add(Solution(*fields))


def examples(
    solutions: list[Solution], shape: tuple[int, int, int], rng: np.random.Generator
) -> Examples:
    """Draws a batch of steps to imitate.

    Args:
      solutions: The solutions to draw from.
      shape: The minibatches, steps and rows of the batch. With one step, each example is drawn by
        itself. With several, each row follows whole solutions, as a network with memory needs.
      rng: The source of the draws.
    """
    drawn = rng.integers(len(solutions), size=_IN_A_BATCH)
    distinct, picks = np.unique(drawn, return_inverse=True)
    chosen = [solutions[index] for index in distinct]
    inputs = np.concatenate([solution.inputs for solution in chosen])
    actions = np.concatenate([solution.actions for solution in chosen])
    lengths = np.array([len(solution.actions) for solution in chosen])

    # Steps are numbered as if the picks lay end to end. A long solution may be picked every time,
    # so the arrays above hold only one copy of each.
    starts = _starts(lengths[picks])
    total = lengths[picks].sum()
    minibatches, steps, row_count = shape
    if steps == 1:
        index = rng.integers(total, size=shape)
    else:
        offsets = np.arange(minibatches * steps).reshape(minibatches, steps, 1)
        index = (offsets + starts[:: _IN_A_BATCH // row_count][:row_count]) % total
    pick_numbers = np.searchsorted(starts, index, side="right") - 1
    times = index - starts[pick_numbers]
    rows = _starts(lengths)[picks[pick_numbers]] + times
    return Examples(inputs[rows], actions[rows], times == 0)


def _starts(lengths: np.ndarray) -> np.ndarray:
    return np.cumsum(lengths) - lengths
