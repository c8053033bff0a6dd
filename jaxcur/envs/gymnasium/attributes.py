"""Reads and sets an environment's attributes by paths, and sets what MuJoCo derives from them.

A path is such as `model.opt.gravity[2]` or `model.body("torso").mass`.

The elements of a drawn attribute are sampled anew for every episode, from the episode's seed. Its
name is such as "uniform(model.body_mass)" or "log_uniform(model.body_mass)", and its value is the
two arrays between which the elements are drawn.
"""

import functools
import itertools
import re
import weakref
from collections.abc import Container, Iterable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from jaxcur.envs.gymnasium.mujoco_edits import ModelEdits, check_editable, is_model
from jaxcur.envs.gymnasium.mujoco_elements import SHAPE_FIELDS, Element, ElementName
from jaxcur.errors import InputError, located, unknown

_PART = re.compile(
    r"(?:^|\.)(?P<name>[A-Za-z_]\w*)(?:\((?P<element>[^()]+)\))?"
    r"|\[\s*(?P<indices>(?:-?\d*\s*:?\s*-?\d*\s*,?\s*)+)\]"
)
# For each environment, the edits of its MuJoCo models, by the models' ids.
_edits: weakref.WeakKeyDictionary[Any, dict[int, ModelEdits]] = weakref.WeakKeyDictionary()

_DRAWN = re.compile(r"(log_)?uniform\((.+)\)")


class ModelField(NamedTuple):
    """Where a path enters a MuJoCo model."""

    model: Any
    field: str  # Such as "body_mass" or "opt.gravity".
    holders: list[Any]  # The objects on the way to the model, from the environment on.


def is_nested(path: str) -> bool:
    """Returns whether a path leads further than to one attribute of the environment."""
    return not path.isidentifier()


def with_paths(env: Any, values: Mapping[str, Any], prefix: str = "") -> Iterator[tuple[str, Any]]:
    """Yields each value with its whole path, since TOML reads a dotted name as nested tables."""
    for name, value in values.items():
        current = read(env, path_of(prefix + name))
        if isinstance(value, Mapping) and not isinstance(current, Mapping | None):
            yield from with_paths(env, value, f"{prefix}{name}.")
        else:
            yield prefix + name, value


@functools.lru_cache(maxsize=1024)  # A task that varies asks at each reset.
def path_parts(path: str) -> list[Any]:
    """Returns names of attributes, `ElementName`s, and tuples of indices."""

    def index(text: str) -> int | slice:
        ends = [int(end) if end.strip() else None for end in text.split(":")]
        return slice(*ends) if ends[1:] else int(text)

    def part(name: str, element: str, indices: str) -> Any:
        if element := element.strip():  # A shell may have taken the quotes away.
            return ElementName(name, int(element) if element.isdigit() else element.strip("\"'"))
        return name or tuple(map(index, indices.split(",")))

    try:
        if not path or _PART.sub("", path):
            raise ValueError
        return [part(*groups) for groups in _PART.findall(path)]
    except ValueError:
        raise InputError(
            f'{path!r} is no path such as model.opt.gravity[2] or model.body("torso").mass'
        ) from None


def child_of(owner: Any, part: Any) -> Any:
    """Returns what one part from `path_parts` leads to in `owner`."""
    if isinstance(part, tuple):
        try:
            return owner[part if part[1:] else part[0]]
        except (IndexError, KeyError, TypeError) as error:
            raise InputError(f"{list(part)} is no index there: {error}") from None
    if isinstance(part, ElementName):
        if not is_model(owner):
            raise InputError(f"only a MuJoCo model has named elements such as {part.kind}(...)")
        return Element(owner, part)
    if isinstance(owner, Element):
        return owner.view(part)
    if isinstance(owner, Mapping) and part in owner:
        return owner[part]
    if not hasattr(owner, part):
        names = owner if isinstance(owner, Mapping) else dir(owner)
        raise unknown("attribute", part, [str(name) for name in names if str(name)[0] != "_"])
    return getattr(owner, part)


def object_at(env: Any, parts: Iterable[Any]) -> Any:
    """Follows parts from `path_parts`, and returns the object that they lead to, not a copy."""
    return functools.reduce(child_of, parts, env)


def read(env: Any, path: str) -> Any:
    """Returns the value at a path. An array is copied."""
    *outer, last = path_parts(path)
    owner = object_at(env, outer)
    value = child_of(owner, last)
    if isinstance(owner, Element) and value.shape == (1,):
        return value[0]
    return value.copy() if isinstance(value, np.ndarray) else value


def overlap(env: Any, first: str, second: str) -> bool:
    """Whether two paths lead to some of the same entries of an array."""

    def view(path: str) -> Any:
        *outer, last = path_parts(path)
        owner = object_at(env, outer)
        is_entry = isinstance(owner, np.ndarray) and isinstance(last, tuple)
        return owner[(*last, ...)] if is_entry else child_of(owner, last)

    views = [view(first), view(second)]
    return all(isinstance(array, np.ndarray) for array in views) and np.shares_memory(*views)


def names_element(path: str) -> bool:
    """Returns whether a path names a MuJoCo element, as `model.body("torso").mass` does."""
    return any(isinstance(part, ElementName) for part in path_parts(path))


def _write(env: Any, path: str, value: Any) -> None:
    *outer, last = path_parts(path)
    env = object_at(env, outer)
    current = child_of(env, last)
    try:
        if (
            isinstance(current, np.ndarray | np.integer)
            and current.dtype.kind in "iu"
            and np.mod(value, 1).any()
        ):
            raise ValueError("it holds whole numbers")
        if isinstance(current, np.ndarray):  # A simulator may hold the same memory.
            current[...] = value
        elif isinstance(last, tuple):
            env[last if last[1:] else last[0]] = value
        elif isinstance(env, dict):
            env[last] = value
        else:
            setattr(env, last, value)
    except (AttributeError, TypeError, ValueError) as error:
        raise InputError(f"it cannot be set to {value!r:.40}: {error}") from None


def find_model(env: Any, path: str) -> ModelField | None:
    """Returns None unless the path leads into a MuJoCo model, under whatever name."""
    holders = [env]
    parts = path_parts(path)
    for index, part in enumerate(parts[:-1]):
        child = child_of(holders[-1], part)
        if is_model(child):
            return ModelField(child, _field_at(child, parts[index + 1 :]), holders)
        holders.append(child)
    return None


def _field_at(model: Any, parts: Sequence[Any]) -> str:
    """Returns the name of the model's field that the rest of a path leads to."""
    if not isinstance(parts[0], ElementName):
        return ".".join(itertools.takewhile(lambda x: isinstance(x, str), parts))
    element = Element(model, parts[0])
    if not (parts[1:] and isinstance(parts[1], str)):
        raise InputError('an element needs one of its attributes, as in body("torso").mass')
    return element.field(parts[1])


def write_nested(env: Any, values: Mapping[str, Any]) -> None:
    """Sets values by their paths in an unwrapped environment, which then needs a reset."""
    by_model: dict[int, dict[str, ModelField]] = {}
    others = {}
    for path, value in values.items():
        with located(f"attributes.{path}"):
            if found := find_model(env, path):
                check_editable(found.field)
                by_model.setdefault(id(found.model), {})[path] = found
            else:
                others[path] = value
    for by_path in by_model.values():
        _edit_model(env, by_path, {path: values[path] for path in by_path})
    # Attributes outside a model come last, since they may replace what follows from a model.
    _write_all(env, others)


def _write_all(env: Any, values: Mapping[str, Any]) -> None:
    for path, value in values.items():
        with located(f"attributes.{path}"):
            _write(env, path, value)


def _edit_model(env: Any, by_path: Mapping[str, ModelField], values: Mapping[str, Any]) -> None:
    """Writes values into one MuJoCo model, with all that follows from them."""
    model, _, holders = next(iter(by_path.values()))
    known = _edits.setdefault(env, {})
    is_first = id(model) not in known
    if is_first:
        known[id(model)] = ModelEdits(model)
    edits = known[id(model)]
    fields = {entry.field for entry in by_path.values()}

    def write(wanted: Container[str]) -> None:
        _write_all(env, {path: x for path, x in values.items() if by_path[path].field in wanted})

    edits.restore()
    if not fields.isdisjoint(SHAPE_FIELDS):  # Shapes come first, since masses follow from them.
        shaped = ", ".join(f"attributes.{x}" for x in values if by_path[x].field in SHAPE_FIELDS)
        with located(shaped):
            edits.restore_shapes(holders)
        write(SHAPE_FIELDS)
        with located(shaped):
            edits.compile_shapes()
        fields.difference_update(SHAPE_FIELDS)
    write(fields)
    with located(", ".join(f"attributes.{path}" for path in values)):
        if derived := edits.follow(fields):  # A value that is given wins over one that follows.
            write(derived)
        # A task that varies comes here at each reset, and its ends have been checked before.
        written = {path: read(env, path) for path in values} if is_first else {}
        edits.set_constants()
    for path, value in written.items():
        if not np.allclose(read(env, path), value, rtol=1e-9, atol=0):
            raise InputError(
                f"attributes.{path}: MuJoCo computes that attribute from other numbers, so setting "
                "it would have no effect; change the numbers that it is computed from"
            )
    edits.update_copies(holders)


def drawn_name(path: str, *, log: bool) -> str:
    return f"log_uniform({path})" if log else f"uniform({path})"


def is_drawn(name: str) -> bool:
    return name.endswith(")") and bool(_DRAWN.fullmatch(name))


def path_of(name: str) -> str:
    """Returns an attribute's path, without any "uniform(...)" around it."""
    return match[2] if (match := _DRAWN.fullmatch(name)) else name


def ends_of(names: Iterable[str]) -> range:
    """Returns the ends at which these attributes have different values, for `at_end`."""
    return range(2 if any(map(is_drawn, names)) else 1)


def at_end(attributes: Mapping[str, Any], end: int) -> dict[str, Any]:
    """Returns the values by path, with each drawn attribute at its end 0 or 1."""
    return {path_of(name): x[end] if is_drawn(name) else x for name, x in attributes.items()}


def drawn(attributes: Mapping[str, Any], rng: np.random.Generator) -> dict[str, Any]:
    """Returns the values by path, with a draw for each drawn attribute."""
    draws = {}
    for name in sorted(filter(is_drawn, attributes)):  # JAX sorts an episode's numbers by key.
        first, last = np.array(attributes[name], float)
        shares = rng.random(first.shape)
        if name.startswith("log_"):  # A factor leaves a 0 as it is, and keeps each sign.
            ratios = np.divide(last, first, out=np.ones_like(first), where=first != 0)
            draws[name] = first * ratios**shares
        else:
            draws[name] = first + (last - first) * shares
    return {path_of(name): draws.get(name, value) for name, value in attributes.items()}
