"""The latest solutions, from which the agent's batches for imitation are drawn."""

import collections
from typing import NamedTuple

import numpy as np

from jaxcur.learners.ppo.session import Examples
from jaxcur.storage.archive import Arrays

MOST_SOLUTIONS, MOST_BYTES = 256, 64 * 2**20
_IN_A_BATCH = 128


class Solution(NamedTuple):
    inputs: np.ndarray  # [steps, ...] the network's
    actions: np.ndarray  # [steps, ...]
    total: float  # Its return, or infinity if it is worth imitating whatever the agent's is.


class Demo(NamedTuple):
    """An episode that the user has given. Fields [steps, ...] but for the last."""

    variables: np.ndarray
    masks: np.ndarray  # It has no columns unless the task has masks.
    actions: np.ndarray
    total: float  # As in a `Solution`.


class Demos(NamedTuple):
    episodes: list[Demo]
    steps: int  # That it took to replay them.


class Solutions:
    def __init__(self) -> None:
        self._kept, self._bytes = collections.deque[Solution](), 0

    def add(self, solution: Solution) -> None:
        self._kept.append(solution)
        self._bytes += solution.inputs.nbytes
        while len(self._kept) > MOST_SOLUTIONS or (
            self._bytes > MOST_BYTES and len(self._kept) > 1
        ):
            self._bytes -= self._kept.popleft().inputs.nbytes

    def better_than(self, total: float) -> list[Solution]:
        return [each for each in self._kept if each.total > total]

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
        self._kept, self._bytes = collections.deque(), 0
        if arrays:
            cuts = np.cumsum(arrays["lengths"])[:-1]
            parts = np.split(arrays["inputs"], cuts), np.split(arrays["actions"], cuts)
            for fields in zip(*parts, arrays["returns"].tolist(), strict=True):
                self.add(Solution(*fields))


def examples(
    solutions: list[Solution], shape: tuple[int, int, int], rng: np.random.Generator
) -> Examples:
    """Returns [minibatches, steps, rows]. With several steps, each row follows whole solutions."""
    drawn = rng.integers(len(solutions), size=_IN_A_BATCH)
    distinct, picks = np.unique(drawn, return_inverse=True)
    chosen = [solutions[index] for index in distinct]
    inputs, actions = (np.concatenate([each[field] for each in chosen]) for field in (0, 1))
    lengths = np.array([len(each.actions) for each in chosen])

    # Steps are numbered as if the picks lay end to end. A long solution may be picked every time,
    # so the arrays above hold only one copy of each.
    starts, total = _starts(lengths[picks]), lengths[picks].sum()
    if shape[1] == 1:
        index = rng.integers(total, size=shape)
    else:
        offsets = np.arange(shape[0] * shape[1]).reshape(*shape[:2], 1)
        index = (offsets + starts[:: _IN_A_BATCH // shape[2]][: shape[2]]) % total
    places = np.searchsorted(starts, index, side="right") - 1
    times = index - starts[places]
    rows = _starts(lengths)[picks[places]] + times
    return Examples(inputs[rows], actions[rows], times == 0)


def _starts(lengths: np.ndarray) -> np.ndarray:
    return np.cumsum(lengths) - lengths
