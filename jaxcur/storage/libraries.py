"""What keys and workers need to know of libraries.

A library counts by its version, while a user's code counts by its content. Some libraries also keep
state for a whole process: registered environments, and absl's flags.
"""

import contextlib
import functools
import importlib
import importlib.metadata
import pkgutil
import sys
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from absl import flags

# jaxcur counts by the versions in `learners/kinds.py`.
_UNVERSIONED = {"jaxcur", *sys.stdlib_module_names}

Registered = Mapping[tuple[str, str], Any]  # By the library and the environment's id.
_OWN_FLAGS = ("absl", "chex", "jax")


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


def _gymnasium() -> Mapping[str, Any]:
    return getattr(sys.modules.get("gymnasium"), "registry", {})


def _gymnax() -> Mapping[str, Any]:
    return getattr(sys.modules.get("gymnax.registration"), "_registry", {})


def entries_by_library(name: str, *, with_gymnax: bool = True) -> dict[str, list[object]]:
    """Returns what each library that has been imported has registered under this id.

    Unless `with_gymnax` is true, the environments that come with gymnax are left out.
    """
    found: dict[str, list[object]] = {}
    if name in _gymnax() and (with_gymnax or not _from_gymnax(name)):
        found["gymnax"] = [_gymnax()[name]]
    if spec := _gymnasium().get(name):
        entry = [spec.entry_point, spec.kwargs, spec.max_episode_steps, spec.additional_wrappers]
        with contextlib.suppress(Exception):  # Its library may lack an optional dependency.
            entry.append(pkgutil.resolve_name(spec.entry_point))
        found["gymnasium"] = entry
    return found


def registered() -> Registered:
    """Returns the registered environments that another process may lack."""
    users = {name: make for name, make in _gymnax().items() if not _from_gymnax(name)}
    return {
        **{("gymnasium", name): spec for name, spec in _gymnasium().items()},
        **{("gymnax", name): factory for name, factory in users.items()},
    }


def _from_gymnax(name: str) -> bool:
    return name in getattr(sys.modules["gymnax.registration"], "_builtins", ())


def register(library: str, name: str, entry: Any) -> None:
    """Adds one of the entries of `registered` to the registry of "gymnasium" or "gymnax"."""
    module: Any = importlib.import_module(library)
    if library == "gymnax":
        vars(module.registration)["_registry"][name] = entry
        if name not in module.registered_envs:
            module.registered_envs.append(name)
        return
    if isinstance(entry.entry_point, str):
        # A package registers its own environments when imported, and warns if they exist.
        importlib.import_module(entry.entry_point.replace(":", ".").partition(".")[0])
    module.registry[name] = entry


def flag_values(values: flags.FlagValues) -> dict[str, object]:
    """Returns the flags that the user's program defines."""
    return {
        flag.name: flag.value
        for module, defined in sorted(values.flags_by_module_dict().items())
        for flag in defined
        if module.partition(".")[0] not in _OWN_FLAGS and flag.name in values
    }


def set_flags(values: Mapping[str, object]) -> None:
    """Gives this process the driver's flags, and defines any flag that it lacks."""
    for name, value in values.items():
        if name not in flags.FLAGS:
            flags.DEFINE(flags.ArgumentParser(), name, None, "", allow_override=True)
        flags.FLAGS[name].value = value
        flags.FLAGS[name].using_default_value = False
    flags.FLAGS.mark_as_parsed()
