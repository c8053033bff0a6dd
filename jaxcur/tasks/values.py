"""What every axis provides, and how its values are compared, shown and written down."""

import abc
import ast
import json
import math
import numbers
from collections.abc import Hashable, Mapping, Sequence
from typing import Any

import numpy as np

from jaxcur.errors import InputError

_REAL = (float, int, numbers.Real)  # Checking for the abstract class is slow, so it comes last.


class Axis(abc.ABC):
    is_ordered = False  # If so, the target holds its last value alone.

    @abc.abstractmethod
    def __len__(self) -> int: ...

    @property
    def easiest_position(self) -> float:
        return 0

    @abc.abstractmethod
    def array(self, positions: np.ndarray) -> np.ndarray:
        """Returns the values there."""

    def at(self, positions: np.ndarray) -> list[Any]:
        return self.array(positions).tolist()

    @abc.abstractmethod
    def position(self, value: Any) -> float:
        """Returns NaN for a value that it lacks. A number may have been through float32."""

    def positions(self, values: Sequence[Any] | np.ndarray) -> np.ndarray:
        return np.fromiter(map(self.position, values), float, len(values))

    def labels(self, positions: np.ndarray) -> list[str]:
        """Each value has its own: a short one, or where those clash, the whole value."""
        values = self.at(positions)
        for labels in (map(label, values), map(repr, values)):
            if len(set(listed := list(labels))) == len(values):
                return listed
        return [f"{label(value)} ({at})" for at, value in zip(positions, values, strict=True)]

    def target_shares(self) -> np.ndarray:
        """Returns the target's probability of being nearest to each position."""
        return np.eye(1, len(self), len(self) - 1)[0]

    def draw_target(self, count: int, rng: np.random.Generator) -> np.ndarray:
        return np.full(count, len(self) - 1)

    @abc.abstractmethod
    def to_json(self) -> Any: ...


def label(value: Any) -> str:
    """Returns one short line without commas, which can be part of a task's name."""
    if isinstance(value, Mapping):
        return "/".join(dict.fromkeys(map(label, value.values()))) or "final"
    if isinstance(value, list | tuple):
        return "/".join(map(label, value))
    if isinstance(value, bool) or value is None:
        return "default" if value is None else str(value).lower()
    text = f"{value:.4g}" if isinstance(value, float) else getattr(value, "__name__", str(value))
    return "/".join(text.replace(",", ";").split())


def is_number(value: Any) -> bool:
    return isinstance(value, _REAL) and not isinstance(value, bool) and math.isfinite(value)


def plain(value: Any) -> Any:
    """Turns any library's arrays and numbers into Python's, inside lists and tables too."""
    if type(value) in (list, tuple):
        return type(value)(map(plain, value))
    if type(value) is dict:
        return {key: plain(each) for key, each in value.items()}
    return value.tolist() if hasattr(value, "tolist") and not isinstance(value, type) else value


def in_float32(value: Any) -> Any:
    if isinstance(value := plain(value), list | tuple):
        return list(map(in_float32, value))
    if isinstance(value, dict):
        return {key: in_float32(each) for key, each in value.items()}
    with np.errstate(over="ignore"):
        return float(np.float32(value)) if is_number(value) else value


def lookup_key(value: Any) -> Hashable:
    """A task may have been through JSON or NumPy."""
    if isinstance(value, int | float | str):
        return value
    value = plain(value)
    if isinstance(value, Mapping | list | tuple) or not isinstance(value, Hashable):
        return json.dumps(value, sort_keys=True, default=repr).encode()
    return value


class _InfinityAsNumber(ast.NodeTransformer):
    def visit_Name(self, node: ast.Name) -> ast.AST:
        return ast.Constant(math.inf) if node.id == "inf" else node


def literal(values: Sequence[Any]) -> str:
    """Python's literals keep tuples apart from lists, as JSON would not."""
    try:
        if "inf" in (text := repr(values)):
            text = ast.unparse(_InfinityAsNumber().visit(ast.parse(text, mode="eval")))
        if not set(map(type, values)) <= {bool, int, str}:  # Those always read back.
            ast.literal_eval(text)
    except (ValueError, SyntaxError):
        raise InputError("only numbers, text, and lists or tables of those can be saved") from None
    return text
