"""Frames as a file: a GIF, or what FFmpeg writes."""

import contextlib
import io
import itertools
import os
import tempfile
from collections.abc import Iterable, Iterator
from pathlib import Path

import numpy as np
from PIL import Image

from jaxcur.errors import InputError, import_extra
from jaxcur.files import write_bytes

_MOST_A_SECOND, _GIF_SIDE = 30, 360


def check_video(path: str | os.PathLike[str]) -> None:
    if (suffix := Path(path).suffix.lower()) not in (".gif", ".mp4"):
        raise InputError(f"video: should end in .mp4 or .gif, and {os.fspath(path)!r} does not")
    if suffix == ".mp4":
        import_extra("imageio_ffmpeg", "video")


def stride_for(steps_a_second: float) -> int:
    """Returns how many steps a frame stands for."""
    return int(np.ceil(steps_a_second / _MOST_A_SECOND))


def write_video(path: str | os.PathLike[str], frames: Iterator[np.ndarray], rate: float) -> None:
    is_gif = Path(path).suffix.lower() == ".gif"
    write_bytes(path, gif(map(small, frames), 1000 / rate) if is_gif else _mp4(frames, rate))


def small(frame: np.ndarray) -> Image.Image:
    image = Image.fromarray(frame)
    image.thumbnail((_GIF_SIDE, _GIF_SIDE))
    return image.quantize(method=Image.Quantize.FASTOCTREE)  # A GIF's own way is slow.


def gif(images: Iterable[Image.Image], milliseconds: float) -> bytes:
    first, *rest = images
    file = io.BytesIO()
    first.save(file, "GIF", save_all=True, append_images=rest, duration=milliseconds, loop=0)
    return file.getvalue()


def _mp4(frames: Iterator[np.ndarray], rate: float) -> bytes:
    first, write_frames = next(frames), import_extra("imageio_ffmpeg", "video").write_frames
    height, width = (side - side % 2 for side in first.shape[:2])  # The codec needs even sides.
    with tempfile.TemporaryDirectory() as folder:
        file = Path(folder, "video.mp4")
        with contextlib.closing(
            write_frames(file, (width, height), fps=rate, macro_block_size=2)
        ) as writer:
            writer.send(None)
            for each in itertools.chain([first], frames):
                writer.send(np.ascontiguousarray(each[:height, :width, :3]))
        return file.read_bytes()
