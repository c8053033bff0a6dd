"""Tells a user's code, which counts by its content, from a library, which counts by version."""

import functools
import importlib.metadata
import sys
from collections.abc import Mapping
from pathlib import Path

# jaxcur counts by the versions in `learners/kinds.py`.
_UNVERSIONED = {"jaxcur", *sys.stdlib_module_names}


def is_users(module: str | None) -> bool:
    """Whether a module is the user's code, and not jaxcur's, Python's or an installed package's."""
    package = (module or "builtins").partition(".")[0]
    loaded = sys.modules.get(module or "") or sys.modules.get(package)
    places = [getattr(loaded, "__file__", None) or "", *getattr(loaded, "__path__", ())]
    installed = any(map(is_installed, places))
    return package == "__main__" or not (package in _UNVERSIONED or installed)


def is_installed(path: str | Path) -> bool:
    """Whether this file or folder lies among the installed packages."""
    return bool({"site-packages", "dist-packages"} & set(Path(path).parts))


def version(module: str | None) -> list[str]:
    """Returns what identifies the installed version of a module's package."""
    package = (module or "builtins").partition(".")[0]
    return [] if package in _UNVERSIONED else _installed(package)


@functools.cache
def _installed(package: str) -> list[str]:
    """The answer is cached, since an upgrade does not change what this process has imported."""
    try:
        found = [importlib.metadata.distribution(package)]
    except importlib.metadata.PackageNotFoundError:
        found = list(map(importlib.metadata.distribution, sorted(_owners().get(package, []))))
    versions = [str(getattr(sys.modules.get(package), "__version__", ""))]
    for distribution in found:
        versions.append(distribution.version)
        # What is installed from a folder or from git changes without a new version.
        if distribution.read_text("direct_url.json"):
            files = distribution.files or []
            versions += sorted(f.hash.value for f in files if f.hash and f.parts[0] != "..")
    return versions


@functools.cache
def _owners() -> Mapping[str, list[str]]:
    return importlib.metadata.packages_distributions()
