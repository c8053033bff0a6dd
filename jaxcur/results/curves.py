"""What is recorded of an agent's time in a task."""

import io
import zlib
from typing import Any, NamedTuple, TypeAlias

import numpy as np

Numbers: TypeAlias = Any  # A list, or an array of any library: a user's learner chooses.


class Curve(NamedTuple):
    """One agent's time in a task or, with a leading axis on every field, that of several trials."""

    returns: Numbers  # [episodes] undiscounted
    actions: Numbers  # [episodes] steps taken while learning
    evaluations: Numbers = None  # [phases] mean greedy return, if phases were asked for
    diverged: Numbers = False  # [] a run marked so is reported and never ranked


def pack_curve(curve: Curve) -> bytes:
    buffer = io.BytesIO()
    for array in (curve.returns, curve.actions, curve.evaluations):
        if array is not None:
            np.save(buffer, array)
    return zlib.compress(buffer.getvalue(), level=1)


def unpack_curve(packed: bytes) -> list[np.ndarray]:
    """Returns the returns, the actions and, if there are any, the evaluations."""
    data = zlib.decompress(packed)
    buffer, arrays = io.BytesIO(data), []
    while buffer.tell() < len(data):
        arrays.append(np.load(buffer))
    return arrays
