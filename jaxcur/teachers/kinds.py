"""Makes a teaching method from its name."""

from collections.abc import Callable, Iterable
from typing import Any

from jaxcur.errors import InputError, import_named, keyword
from jaxcur.tasks.family import Family
from jaxcur.teachers.method import TeachingMethod
from jaxcur.teachers.names import EXPLORE, METHODS, TEACHERS

MakeMethod = Callable[[Family], TeachingMethod]


def method_name(given: str | MakeMethod) -> str:
    if not isinstance(given, str):
        return getattr(given, "__name__", type(given).__name__)
    return given.strip() if ":" in given else keyword("teacher", given, TEACHERS)


def method_named(given: str | MakeMethod) -> Any:
    """Takes a name, "package.module:Name", or a subclass of `TeachingMethod`."""
    if not isinstance(given, str):
        return given
    if (name := method_name(given)) == EXPLORE:
        raise InputError(
            "the teacher explore steps the simulator and trains the network itself, so only "
            "jaxcur.train has it"
        )
    return import_named("teacher", f"jaxcur.teachers.{METHODS[name]}" if name in METHODS else name)


def make_method(given: str | MakeMethod, family: Family) -> TeachingMethod:
    method = make(family) if callable(make := method_named(given)) else None
    if not isinstance(method, TeachingMethod):
        raise InputError(f"teacher: {given!r:.60} is no name and no jaxcur.TeachingMethod")
    return method


def methods_named(
    given: str | MakeMethod | Iterable[str | MakeMethod], is_usable: Callable[[str], bool] = bool
) -> dict[str, str | MakeMethod]:
    """Takes one or several, names with commas, or "all" for each built-in one that `is_usable`."""
    several = (
        given.split(",")
        if isinstance(given, str)
        else given
        if isinstance(given, Iterable)
        else [given]
    )
    methods: dict[str, str | MakeMethod] = {}
    for each in several:
        if not isinstance(each, str):
            if methods.setdefault(name := method_name(each), each) is not each or name in TEACHERS:
                raise InputError(f"teacher: two are named {name}; rename one")
        elif each.strip().lower() == "all":
            methods |= {name: name for name in filter(is_usable, TEACHERS)}
        elif each.strip():
            methods[method_name(each)] = method_name(each)
    if not methods:
        raise InputError(f"teacher: name one or more of {', '.join(TEACHERS)}")
    return methods
