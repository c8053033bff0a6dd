"""What is recorded of an agent's time in a task."""

import io
import zlib
from collections.abc import Sequence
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


def unpack_curve(packed: bytes) -> Curve:
    """Whether a trial diverged is in its summary, and not here."""
    data = zlib.decompress(packed)
    buffer, arrays = io.BytesIO(data), []
    while buffer.tell() < len(data):
        arrays.append(np.load(buffer))
    return Curve(*arrays)


def is_intact(packed: bytes | None) -> bool:
    try:
        return packed is None or bool(zlib.decompress(packed))
    except (zlib.error, TypeError):
        return False


def join_curves(curves: Sequence[Curve]) -> Curve:
    """Puts the trials of several curves in one."""
    fields = zip(*curves, strict=True)
    return Curve(*(np.concatenate(parts) if np.ndim(parts[0]) else parts[0] for parts in fields))


def split_curve(curve: Curve, count: int) -> list[Curve]:
    """Undoes `join_curves` for curves of equally many trials."""
    fields = [[x] * count if x is None else x.reshape(count, -1, *x.shape[1:]) for x in curve]
    return list(map(Curve, *fields))


def mean_curves(curves: Sequence[Sequence[Numbers]]) -> list[Numbers]:
    """Averages each field over several tasks. It is None if their lengths differ."""
    if len(curves) == 1:
        return list(curves[0])
    fields = zip(*curves, strict=True)
    return [
        np.mean(parts, axis=0)
        if len(set(map(np.shape, parts))) == 1 and np.ndim(parts[0])
        else None
        for parts in fields
    ]
