"""The one archive format: a zip of NumPy arrays with a JSON header. Reading notices any damage."""

import io
import json
import zipfile
import zlib
from collections.abc import Collection, Mapping
from typing import Any, NamedTuple

import numpy as np

from jaxcur.errors import InputError
from jaxcur.files import check_memory_for

Arrays = Mapping[str, np.ndarray]

_SAMPLES, _SAMPLE_BYTES = 16, 4096
_HARDLY_SMALLER = 0.85  # A compressed sample's share of its size. Dense float32 weights keep 0.93.


class Archive(NamedTuple):
    """The contents of a policy, a checkpoint, a saved teacher or a table."""

    header: dict[str, Any]  # JSON, with the "format".
    arrays: dict[str, np.ndarray]
    members: Mapping[str, bytes] = {}  # Any that are not arrays.

    def to_bytes(self, *, compress: bool = True) -> bytes:
        """Returns the zip file. It has no dates, so equal contents give equal bytes."""
        files = {}
        for name, array in {"header": np.array(json.dumps(self.header)), **self.arrays}.items():
            np.save(buffer := io.BytesIO(), array, allow_pickle=False)
            files[f"{name}.npy"] = buffer.getvalue()
        with zipfile.ZipFile(whole := io.BytesIO(), "w") as archive:
            for name, data in {**files, **self.members}.items():
                is_packed = compress and _is_worth_compressing(data)
                method = zipfile.ZIP_DEFLATED if is_packed else zipfile.ZIP_STORED
                archive.writestr(zipfile.ZipInfo(name), data, method)  # Undated.
        return whole.getvalue()


def _is_worth_compressing(data: bytes) -> bool:
    """A large network's weights take long to pack and to unpack, and hardly shrink."""
    stride = len(data) // _SAMPLES
    if stride < 4 * _SAMPLE_BYTES:  # A sample would save little time.
        return True
    sample = b"".join(data[start : start + _SAMPLE_BYTES] for start in range(0, len(data), stride))
    return len(zlib.compress(sample)) < _HARDLY_SMALLER * len(sample)


def read_archive(data: bytes, what: str, kinds: Collection[str | None], newest: int) -> Archive:
    """Reads an archive, and checks that it is whole and of the expected kind.

    Args:
      data: The file's contents.
      what: What the file should be, for messages, such as "saved teacher".
      kinds: The values that the header's "kind" may have.
      newest: The highest format that this version of jaxcur can read.

    Raises:
      InputError: If the file is damaged, of another kind, or of a newer format.
    """
    try:
        members = _members(data)
        names = [name for name in members if name.endswith(".npy")]
        arrays = {name[:-4]: np.load(io.BytesIO(members.pop(name))) for name in names}
        header = json.loads(str(arrays.pop("header")))
        if header.get("kind") not in kinds or header["format"] < 1:
            raise ValueError(header)
    except InputError:
        raise
    except Exception:  # zipfile, zlib and NumPy have a dozen errors for a damaged file.
        raise InputError(f"not a {what}, or a damaged one") from None
    check_format(header["format"], newest)
    return Archive(header, arrays, members)


def check_format(found: int, newest: int) -> None:
    """Refuses a file whose format is above the newest that this version can read."""
    if found not in range(newest + 1):
        raise InputError(f"its format {found} needs a newer jaxcur")


def _members(data: bytes) -> dict[str, bytes]:
    with zipfile.ZipFile(io.BytesIO(data)) as archive:
        check_memory_for(sum(entry.file_size for entry in archive.infolist()))
        # Reading by entry, and not by name, checks each entry against its member's own header.
        members = {entry.filename: archive.read(entry) for entry in archive.infolist()}
    # The directory has no checksum, and a wrong length in it hides the entries that follow.
    end = data.rindex(b"PK\x05\x06")
    if len(members) != int.from_bytes(data[end + 10 : end + 12], "little"):
        raise ValueError("the directory has lost members")
    return members


def within(prefix: str, arrays: Arrays) -> dict[str, np.ndarray]:
    """Returns the arrays whose names start with `prefix`, by the rest of their names."""
    return {name.removeprefix(prefix): x for name, x in arrays.items() if name.startswith(prefix)}


def prefixed(prefix: str, arrays: Arrays) -> dict[str, np.ndarray]:
    """Returns the arrays with `prefix` in front of each name."""
    return {f"{prefix}{name}": array for name, array in arrays.items()}
