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
    """One parameter of a task, as a map between its values and *positions*.

    Positions run from 0 to `len(axis) - 1`. Teachers see only positions.

    Attributes:
      is_ordered: Whether the values run from easy to hard. The target then holds only the last.
    """

    is_ordered = False  # If so, the target holds its last value alone.

    @abc.abstractmethod
    def __len__(self) -> int:
        """Returns the number of values, or of an interval's points."""

    @property
    def easiest_position(self) -> float:
        """The position at which a teacher starts."""
        return 0

    @abc.abstractmethod
    def array(self, positions: np.ndarray) -> np.ndarray:
        """Looks up values as an array.

        Args:
          positions: [count] positions on the axis. Only an interval uses their fractions.

        Returns:
          The [count, ...] values at those positions.
        """

    def at(self, positions: np.ndarray) -> list[Any]:
        """Looks up values as Python's own objects.

        Args:
          positions: [count] positions on the axis. Only an interval uses their fractions.

        Returns:
          A list of the values at those positions.
        """
        return self.array(positions).tolist()

    @abc.abstractmethod
    def position(self, value: Any) -> float:
        """Finds a value on the axis.

        Args:
          value: The value, which may have been through float32.

        Returns:
          The value's position, or NaN if the axis lacks the value.
        """

    def positions(self, values: Sequence[Any] | np.ndarray) -> np.ndarray:
        """Finds many values on the axis.

        Args:
          values: A list or an array of `count` values, which may have been through float32.

        Returns:
          The [count] positions, with NaN for each value that the axis lacks.
        """
        return np.fromiter(map(self.position, values), float, len(values))

    def labels(self, positions: np.ndarray) -> list[str]:
        """Names values for a figure or a message.

        Args:
          positions: [count] different positions on the axis.

        Returns:
          A different label for each position: a short one, or the whole value if short ones clash.
        """
        values = self.at(positions)
        for labels in (map(label, values), map(repr, values)):
            if len(set(listed := list(labels))) == len(values):
                return listed
        return [f"{label(value)} ({at})" for at, value in zip(positions, values, strict=True)]

    def target_shares(self) -> np.ndarray:
        """Says how the target's tasks are distributed along the axis.

        Returns:
          For each of the [len(axis)] positions, the share of the target's tasks nearest to it.
        """
        return np.eye(1, len(self), len(self) - 1)[0]

    def draw_target(self, count: int, rng: np.random.Generator) -> np.ndarray:
        """Samples this axis as the target's tasks have it.

        Args:
          count: The number of samples.
          rng: The source of random numbers.

        Returns:
          [count] positions.
        """
        return np.full(count, len(self) - 1)

    @abc.abstractmethod
    def to_json(self) -> Any:
        """Describes the axis for a saved teacher.

        Returns:
          Data that JSON can hold. The features of `Items` are not among them.

        Raises:
          InputError: If a value is not a number, text, or a list or dictionary of those.
        """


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
    """Returns whether a value is a finite real number. True and False are not numbers here."""
    return isinstance(value, _REAL) and not isinstance(value, bool) and math.isfinite(value)


def plain(value: Any) -> Any:
    """Turns any library's arrays and numbers into Python's, inside lists and tables too."""
    if type(value) in (list, tuple):
        return type(value)(map(plain, value))
    if type(value) is dict:
        return {key: plain(part) for key, part in value.items()}
    return value.tolist() if hasattr(value, "tolist") and not isinstance(value, type) else value


def in_float32(value: Any) -> Any:
    """Returns a value with each of its numbers rounded to float32."""
    if isinstance(value := plain(value), list | tuple):
        return list(map(in_float32, value))
    if isinstance(value, dict):
        return {key: in_float32(part) for key, part in value.items()}
    with np.errstate(over="ignore"):
        return float(np.float32(value)) if is_number(value) else value


def lookup_key(value: Any) -> Hashable:
    """Returns a key for a value, which stays the same if the value goes through JSON or NumPy."""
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
    """Writes values as a Python literal, which keeps tuples apart from lists as JSON would not."""
    try:
        if "inf" in (text := repr(values)):
            text = ast.unparse(_InfinityAsNumber().visit(ast.parse(text, mode="eval")))
        if not set(map(type, values)) <= {bool, int, str}:  # Those always read back.
            ast.literal_eval(text)
    except (ValueError, SyntaxError):
        raise InputError("only numbers, text, and lists or tables of those can be saved") from None
    return text
