"""A run's results come in blocks of consecutive trials, which may overlap or leave gaps."""

import functools
import io
import math
import zlib
from collections.abc import Iterable, Sequence
from typing import NamedTuple

import numpy as np
from numpy.lib import format as npy

from jaxcur.learners.curves import Curve


class Block(NamedTuple):
    trials: range
    summary: np.ndarray  # [SUMMARY, trials] in the final task, else [1, trials] of steps
    curve: Curve | bytes | None  # Packed on its way to or from the store.
    goals: str = ""  # The metrics' settings behind `summary`.

    @property
    def steps(self) -> int:
        return int(self.summary[-1].sum())

    def unpacked(self) -> Curve | None:
        return unpack_curve(self.curve) if isinstance(self.curve, bytes) else self.curve

    def part(self, trials: range) -> "Block":
        if trials == self.trials:
            return self
        rows = slice(trials.start - self.trials.start, trials.stop - self.trials.start)
        curve = self.unpacked()
        curve = curve and Curve(*(x[rows] if np.ndim(x) else x for x in curve))
        return Block(trials, self.summary[:, rows], curve, self.goals)


def cover(blocks: Sequence[Block], trials: range) -> tuple[list[Block], list[range]]:
    """Returns the parts of the blocks that hold `trials`, in order, and the gaps between them."""
    if len(blocks) == 1 and blocks[0].trials == trials:
        return list(blocks), []
    parts, gaps = [], []
    ordered = sorted(blocks, key=lambda block: block.trials.start)
    for span in _spans(trials):
        at = span.start
        for block in ordered:
            start, stop = max(at, block.trials.start), min(span.stop, block.trials.stop)
            if start < stop:
                gaps += [range(at, start)] if at < start else []
                parts.append(block.part(range(start, stop)))
                at = stop
        gaps += [range(at, span.stop)] if at < span.stop else []
    return parts, gaps


def _spans(trials: range) -> Iterable[range]:
    return [trials] if trials.step == 1 else (range(trial, trial + 1) for trial in trials)


def pack_curve(curve: Curve) -> bytes:
    buffer = io.BytesIO()
    for array in (curve.returns, curve.actions, curve.evaluations):
        if array is not None:
            np.save(buffer, array)
    return zlib.compress(buffer.getvalue(), level=1)


def unpack_curve(packed: bytes) -> Curve:
    """Whether a trial diverged is in its summary, and not here."""
    data = zlib.decompress(packed)
    arrays, start = [], 0
    while start < len(data):
        # In NumPy's format, the magic string is followed by the length of the header's text.
        text_start = start + npy.MAGIC_LEN + 2
        text_end = text_start + int.from_bytes(data[text_start - 2 : text_start], "little")
        shape, is_by_column, dtype = _parsed_header(data[start:text_end])
        flat = np.frombuffer(data, dtype, math.prod(shape), offset=text_end).copy()
        arrays.append(flat.reshape(shape, order="F" if is_by_column else "C"))
        start = text_end + flat.nbytes
    return Curve(*arrays)


@functools.lru_cache(1024)
def _parsed_header(header: bytes) -> tuple[tuple[int, ...], bool, np.dtype]:
    """`np.load` spends most of its time on a curve's header, which many curves share."""
    buffer = io.BytesIO(header)
    npy.read_magic(buffer)
    return npy.read_array_header_1_0(buffer)


def is_intact(packed: bytes | None) -> bool:
    try:
        return packed is None or bool(zlib.decompress(packed))
    except (zlib.error, TypeError):
        return False
