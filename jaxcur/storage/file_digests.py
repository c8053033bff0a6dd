"""Digests of the contents of files and folders, and of the files that a robot's model includes."""

import hashlib
import os
from collections.abc import Iterator
from pathlib import Path
from xml.etree import ElementTree

from jaxcur.storage.training_folder import ABOUT

MODEL_SUFFIXES = (".xml", ".mjcf", ".urdf", ".sdf")
# Reading a larger folder, such as a data set of images, would delay every start by minutes.
_MOST_BYTES_READ_IN_A_FOLDER = 2**30
_ASSET_FOLDER_ATTRIBUTES = ("assetdir", "meshdir", "texturedir")  # Of MuJoCo's <compiler>.


def content_digest(path: Path) -> str:
    """Returns a digest of a file's bytes, or of the names and bytes of the files in a folder.

    In a very large folder, each file counts by its name and size.
    """
    if not path.is_dir():
        return _file_digest(path)
    sizes = {file: file.stat().st_size for file in files_in(path)}
    is_read = sum(sizes.values()) <= _MOST_BYTES_READ_IN_A_FOLDER
    listing = [
        (file.relative_to(path).as_posix(), _file_digest(file) if is_read else size)
        for file, size in sizes.items()
    ]
    return hashlib.sha256(repr(listing).encode()).hexdigest()[:32]


def files_in(path: Path) -> Iterator[Path]:
    """Yields a file itself, or a folder's files without hidden ones, caches and training runs."""
    if os.path.isfile(path):
        yield path
    for folder, subfolders, names in os.walk(path):
        if ABOUT in names:
            subfolders.clear()
            continue
        subfolders[:] = sorted(n for n in subfolders if not n.startswith((".", "__pycache__")))
        visible = (Path(folder, name) for name in sorted(names) if not name.startswith("."))
        yield from filter(os.path.isfile, visible)


def included_files(model: Path) -> list[Path]:
    """Returns the XML files, meshes and textures that an MJCF or URDF file refers to."""
    found = [model]
    folders, references = [model.parent], list[str]()
    for file in found:  # The list grows as included files are found.
        if file.suffix.lower() not in MODEL_SUFFIXES:
            continue
        folders.append(file.parent)
        for key, value in _xml_attributes(file):
            if key in _ASSET_FOLDER_ATTRIBUTES:
                folders.append(model.parent / value)
            elif key.startswith("file"):  # Also `filename`, and a cube map's `fileleft` and so on.
                references.append(value.removeprefix("package://").removeprefix("file://"))
        # A later file may name the folder that an earlier file's meshes are in.
        for folder in dict.fromkeys(folders):
            for reference in references:
                path = Path(os.path.normpath(folder / reference))
                if path not in found and os.path.isfile(path):
                    found.append(path)
    return found[1:]


def _xml_attributes(file: Path) -> list[tuple[str, str]]:
    try:
        return [pair for element in ElementTree.parse(file).iter() for pair in element.items()]
    except (OSError, ElementTree.ParseError):  # The environment says what is wrong with it.
        return []


def _file_digest(path: Path) -> str:
    try:
        if not path.stat().st_size:  # The kernel's files have no size, and change at each read.
            return "empty"
        with path.open("rb") as file:
            return hashlib.file_digest(file, "sha256").hexdigest()[:32]
    except OSError:
        return "unreadable"
