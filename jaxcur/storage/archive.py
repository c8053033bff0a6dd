"""Zip archives of arrays, such as NumPy's. Reading one notices any damage."""

import io
import json
import os
import zipfile
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np

from jaxcur.errors import InputError


def read_members(path: str | os.PathLike[str]) -> dict[str, bytes]:
    """Raises one of the many errors of zipfile and zlib, or `ValueError`, for a damaged file."""
    return _members(Path(path).read_bytes())


def _members(data: bytes) -> dict[str, bytes]:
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


def within(prefix: str, arrays: Mapping[str, np.ndarray]) -> dict[str, np.ndarray]:
    """Returns those whose names start with `prefix`, without it."""
    return {name.removeprefix(prefix): x for name, x in arrays.items() if name.startswith(prefix)}


def packed(header: Mapping[str, Any], arrays: Mapping[str, Any], *, compress: bool) -> bytes:
    """Returns a NumPy archive of data alone. The header is JSON."""
    save: Any = np.savez_compressed if compress else np.savez
    save(buffer := io.BytesIO(), allow_pickle=False, header=json.dumps(header), **arrays)
    return buffer.getvalue()


def unpacked(data: bytes, kind: str, formats: int) -> tuple[dict[str, Any], dict[str, np.ndarray]]:
    """The inverse of `packed`, for a header with this "kind" and a "format" up to `formats`."""
    try:
        arrays = arrays_in(_members(data))
        header = json.loads(str(arrays.pop("header")))
        if header["kind"] != kind:
            raise ValueError(header["kind"])
        is_known = header["format"] <= formats
    except Exception:  # zipfile, zlib and NumPy have a dozen errors for a damaged file.
        raise InputError(f"not a saved {kind}, or a damaged one") from None
    if not is_known:
        raise InputError(f"its format {header['format']} needs a newer jaxcur")
    return header, arrays
