"""Reads zip archives, such as NumPy's, and notices any damage."""

import io
import os
import zipfile
from pathlib import Path

import numpy as np


def read_members(path: str | os.PathLike[str]) -> dict[str, bytes]:
    """Raises one of the many errors of zipfile and zlib, or `ValueError`, for a damaged file."""
    data = Path(path).read_bytes()
    with zipfile.ZipFile(io.BytesIO(data)) as archive:
        # Reading by entry, and not by name, checks each entry against its member's own header.
        members = {entry.filename: archive.read(entry) for entry in archive.infolist()}
    # The directory has no checksum, and a wrong length in it hides the entries that follow.
    end = data.rindex(b"PK\x05\x06")
    if len(members) != int.from_bytes(data[end + 10 : end + 12], "little"):
        raise ValueError("the directory has lost members")
    return members


def arrays_in(members: dict[str, bytes]) -> dict[str, np.ndarray]:
    arrays = {name: data for name, data in members.items() if name.endswith(".npy")}
    return {name.removesuffix(".npy"): np.load(io.BytesIO(data)) for name, data in arrays.items()}
