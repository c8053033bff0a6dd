"""The kinds of axis. Each maps positions, from 0 to its length less one, to values and back."""

import abc
import contextlib
import dataclasses
import functools
import math
from collections.abc import Hashable, Iterable, Iterator, Mapping, Sequence
from typing import Any, overload

import numpy as np
import numpy.typing as npt

from jaxcur import limits
from jaxcur.errors import InputError, located
from jaxcur.tasks.values import Axis, in_float32, is_number, literal, lookup_key, plain

RANGE_POINTS = 9


class Discrete(Axis):
    """An axis whose values are listed one by one."""

    def __init__(self, values: Any) -> None:
        if isinstance(values, range):
            limits.enforce(len(values), limits.LISTED_FAMILY, "values", "use a Range, or Items")
        self.values = list(map(plain, values.tolist() if hasattr(values, "tolist") else values))
        if not self.values:
            raise InputError("it has no values")
        if any(isinstance(value, float) and math.isnan(value) for value in self.values):
            raise InputError("it has a NaN")
        self._positions = {lookup_key(value): at for at, value in enumerate(self.values)}
        if len(self._positions) < len(self.values):
            raise InputError("it has a value twice")

    def __len__(self) -> int:
        return len(self.values)

    @functools.cached_property
    def _array(self) -> np.ndarray:
        kinds = set(map(type, self.values))
        is_simple = kinds <= {int, float} or kinds in ({bool}, {str})
        if is_simple or kinds <= {list, tuple}:
            with contextlib.suppress(ValueError):  # Lists may differ in length.
                if (array := np.array(self.values)).dtype.kind in "biuf" or is_simple:
                    return array
        return np.fromiter(self.values, object, len(self))

    def array(self, positions: np.ndarray) -> np.ndarray:
        return self._array[np.rint(positions).astype(np.intp)]

    def at(self, positions: np.ndarray) -> list[Any]:
        return list(map(self.values.__getitem__, np.rint(positions).astype(int).tolist()))

    def position(self, value: Any) -> float:
        if (position := self._positions.get(lookup_key(value))) is not None:
            return position
        return self._rounded_positions.get(lookup_key(in_float32(value)), math.nan)

    def positions(self, values: Sequence[Any] | np.ndarray) -> np.ndarray:
        listed = self._array
        if (
            isinstance(values, np.ndarray)
            and values.ndim == listed.ndim == 1
            and listed.dtype != object
        ):
            if values.dtype != object and (values.dtype.kind == "U") == (listed.dtype.kind == "U"):
                found = self._order[listed.searchsorted(values, sorter=self._order) % len(listed)]
                if (listed[found] == values).all():
                    return found
            values = values.tolist()
        with contextlib.suppress(KeyError, TypeError):  # Such values need a conversion.
            return np.fromiter(map(self._positions.__getitem__, values), float, len(values))
        return super().positions(values)

    @functools.cached_property
    def _order(self) -> np.ndarray:
        return self._array.argsort()

    @functools.cached_property
    def _rounded_positions(self) -> dict[Hashable, float]:
        """NaN where float32 cannot tell two values apart."""
        positions: dict[Hashable, float] = {}
        for position, key in enumerate(lookup_key(in_float32(value)) for value in self.values):
            positions[key] = math.nan if key in positions else position
        return positions


class Ladder(Discrete, Sequence[Any]):
    """A user's plain list, from the easiest value to the final task's. It acts as that list."""

    is_ordered = True

    def __repr__(self) -> str:
        return repr(self.values)

    def __eq__(self, other: object) -> bool:
        return self.values == (other.values if isinstance(other, Ladder) else other)

    @overload
    def __getitem__(self, index: int) -> Any: ...

    @overload
    def __getitem__(self, index: slice) -> list[Any]: ...

    def __getitem__(self, index: int | slice) -> Any:
        return self.values[index]

    def __iter__(self) -> Iterator[Any]:
        return iter(self.values)

    def to_json(self) -> Any:
        return literal(self.values)


class Choice(Discrete):
    """An axis whose values are in no order, such as kinds of terrain. The target holds them all.

    Args:
      values: A list of different values. Or a dictionary from each value to the axes that only
        tasks with that value have, as in {"stairs": {"height": [5, 10]}, "flat": {}}.
      weights: [values] numbers above 0, in whose proportion the target holds the values. By default
        all values count alike.

    Attributes:
      values: The list of values.
      weights: The [values] weights.
      branches: The axes that each value brings. It is empty if `values` was a list.

    Raises:
      InputError: If there is no value, a value comes twice or is NaN, or a weight is invalid.
    """

    def __init__(
        self,
        values: Iterable[Any] | Mapping[str, Mapping[str, Any]],
        weights: npt.ArrayLike | None = None,
    ) -> None:
        with located("Choice"):
            if not (isinstance(values, Mapping) or _is_listing(values)):
                raise InputError(f"it needs a list or a dictionary, not {values!r:.60}")
            super().__init__(values)
            self.branches: dict[str, dict[str, Axis]] = {}
            for name, axes in values.items() if isinstance(values, Mapping) else ():
                with located(name):
                    self.branches[name] = {} if axes == {} else axes_of(axes)
            numbers = [1] * len(self) if weights is None else plain(weights)
            is_sound = isinstance(numbers, list | tuple) and all(
                is_number(x) and x > 0 for x in numbers
            )
            if not is_sound or len(numbers) != len(self):
                raise InputError(f"it needs {len(self)} weights above 0, not {weights!r:.60}")
        self.weights = np.array(numbers, float)

    def __repr__(self) -> str:
        return f"Choice({self.branches or self.values})"

    def target_shares(self) -> np.ndarray:
        return self.weights / self.weights.sum()

    def draw_target(self, count: int, rng: np.random.Generator) -> np.ndarray:
        return np.cumsum(self.target_shares())[:-1].searchsorted(rng.random(count), "right")

    def to_json(self) -> Any:
        return {
            "choice": literal(self.values),
            "weights": self.weights.tolist(),
            "branches": list(map(axes_to_json, self.branches.values())),
        }


class Interval(Axis):
    """All numbers between two ends. Its positions are an even grid, and the fractions between."""

    points: int
    log = False

    @property
    @abc.abstractmethod
    def ends(self) -> tuple[float, float]:
        """The values at the first and at the last position."""

    def _check(self, name: str) -> None:
        """Refuses invalid ends or points. `name` is the kind of axis, for the message."""
        if not all(map(is_number, self.ends)) or self.ends[0] == self.ends[1]:
            raise InputError(f"a {name} needs two different, finite numbers, not {self.ends}")
        if not (isinstance(self.points, int) and self.points >= 2):
            raise InputError(f"a {name} needs 2 or more points, not {self.points!r}")

    def __len__(self) -> int:
        return self.points

    def array(self, positions: np.ndarray) -> np.ndarray:
        first, last = self.ends
        top = self.points - 1
        values = np.multiply(
            positions, (math.log(last / first) if self.log else last - first) / top, dtype=float
        )
        values = first * np.exp(values) if self.log else np.add(values, first, out=values)
        values[positions == top] = last  # Rounding could miss it.
        return values

    def _unchecked(self, numbers: Any) -> Any:
        """Returns the positions of numbers, also of numbers beyond the ends."""
        first, last = self.ends
        top = self.points - 1
        if self.log:
            return np.log(np.maximum(numbers / first, 1e-300)) * (top / math.log(last / first))
        return (numbers - first) * (top / (last - first))

    @functools.cached_property
    def _slack(self) -> float:
        """How far float32 may have moved an end, in positions."""
        moved = (abs(self._unchecked(x * (1 + 2e-7)) - self._unchecked(x)) for x in self.ends)
        return float(max(1e-6 * (self.points - 1), *moved))

    def position(self, value: Any) -> float:
        if not is_number(number := value if type(value) is float else plain(value)):
            return math.nan
        at = self._unchecked(number)
        top = self.points - 1
        if -self._slack <= at < top - self._slack:
            return max(at, 0)
        return top if abs(at - top) <= self._slack else math.nan

    def positions(self, values: Sequence[Any] | np.ndarray) -> np.ndarray:
        if (numbers := _as_numbers(values, "fiu")) is not None:
            at = self._unchecked(numbers.astype(float, copy=False))
            top = self.points - 1
            low = at.min(initial=0)
            high = at.max(initial=0)
            if low >= -self._slack and high <= top + self._slack:
                if high >= top - self._slack:
                    at[at >= top - self._slack] = top
                return at if low >= 0 else np.maximum(at, 0)
        return super().positions(values)


@dataclasses.dataclass(unsafe_hash=True)
class Range(Interval):
    """An axis with all numbers from the easiest to the final task's. The target holds the last.

    For whole numbers, use a list.

    Args:
      easiest: The value of the easiest task. It may be above or below `final`.
      final: The value of the final task.
      points: The size of the even grid on which teachers keep their statistics.

    Raises:
      InputError: If the ends are equal or not finite, or if there are fewer than 2 points.
    """

    easiest: float
    final: float
    points: int = RANGE_POINTS

    is_ordered = True

    def __post_init__(self) -> None:
        self.easiest = plain(self.easiest)
        self.final = plain(self.final)
        self.points = plain(self.points)
        self._check("range")

    @property
    def ends(self) -> tuple[float, float]:
        return self.easiest, self.final

    def to_json(self) -> Any:
        return {"range": [*map(float, self.ends), self.points]}


@dataclasses.dataclass(unsafe_hash=True)
class Spread(Interval):
    """An axis with all numbers from low to high, all of which the target holds.

    This is domain randomization: most teachers begin near `start`, and widen to both sides.

    Args:
      low: The least value.
      high: The greatest value.
      start: The value near which tasks are easiest. By default it is the middle.
      log: Whether the target is uniform in the value's logarithm, and not in the value.

    Raises:
      InputError: If `low` is not below `high`, an end is not finite, `start` is outside the ends,
        or `log` is set and `low` is not above 0.
    """

    low: float
    high: float
    start: float | None = None
    log: bool = False

    points = RANGE_POINTS

    def __post_init__(self) -> None:
        self.low = plain(self.low)
        self.high = plain(self.high)
        self.start = plain(self.start)
        self.log = plain(self.log)
        self._check("Spread")
        if not isinstance(self.log, bool):
            raise InputError(f"a Spread's log should be true or false, not {self.log!r:.40}")
        if self.low > self.high or (self.log and self.low <= 0):
            rule = "0 < low < high" if self.log else "low < high"
            raise InputError(f"a Spread needs {rule}, not {self.ends}")
        if math.isnan(self.easiest_position):
            raise InputError(f"a Spread's start, {self.start!r:.40}, should be within {self.ends}")

    @property
    def ends(self) -> tuple[float, float]:
        return self.low, self.high

    @property
    def easiest_position(self) -> float:
        return (self.points - 1) / 2 if self.start is None else self.position(self.start)

    def target_shares(self) -> np.ndarray:
        return np.array([0.5, *[1] * (self.points - 2), 0.5]) / (self.points - 1)

    def draw_target(self, count: int, rng: np.random.Generator) -> np.ndarray:
        return rng.uniform(0, self.points - 1, count)

    def to_json(self) -> Any:
        return {"spread": [*self.ends, self.start, self.log]}


@dataclasses.dataclass(unsafe_hash=True)
class Scatter(Range):
    """How widely the elements of an array are drawn, each on its own.

    At the width 0 all are at the spread's start. At 1, the target's, they come from all of it.
    """

    easiest: float = 0.0
    final: float = 1.0
    spread: Spread = dataclasses.field(kw_only=True)

    def bounds(self, widths: npt.ArrayLike) -> np.ndarray:
        """Returns [..., 2]: the least and the greatest draw at each width."""
        start = self.spread.easiest_position
        top = self.spread.points - 1
        shares = np.asarray(widths, float)[..., None]
        return self.spread.array((1 - shares) * start + shares * [0, top])

    def to_json(self) -> Any:
        return {"scatter": self.spread.to_json()["spread"]}


class Items(Axis):
    """An axis whose value is an index into a data set. The target holds every item alike.

    Args:
      count: The number of items. Their indices run from 0 to `count - 1`.
      features: [count, any] or [count] numbers that describe each item, such as embeddings. With
        them, the default teacher judges untried items by similar ones. The array is not copied.

    Raises:
      InputError: If `count` is not a whole number from 1 up to the limit, or if the features have
        another shape or are not all finite.
    """

    def __init__(self, count: int, features: npt.ArrayLike | None = None) -> None:
        if type(count := plain(count)) is not int or count < 1:
            raise InputError(f"Items: count should be a whole number, 1 or more, not {count!r:.40}")
        limits.enforce(count, limits.ITEMS, "items", "teach on a part of them")
        self.count = count
        self.features: np.ndarray | None = None
        if features is None:
            return
        try:
            array = np.asarray(features)
        except (TypeError, ValueError, RuntimeError) as error:  # A tensor may be on a GPU.
            raise InputError(f"Items: features should be an array: {error}") from None
        array = array[:, None] if array.ndim == 1 else array
        if (
            array.ndim != 2
            or len(array) != count
            or array.dtype.kind not in "biuf"
            or not array.size
        ):
            raise InputError(
                f"Items: features should be [{count}, any] numbers, not {array.shape} {array.dtype}"
            )
        if not np.isfinite(array.sum(dtype=float)):
            raise InputError("Items: a feature is NaN or infinite")
        self.features = array

    def __repr__(self) -> str:
        return f"Items({self.count})"

    def __len__(self) -> int:
        return self.count

    def array(self, positions: np.ndarray) -> np.ndarray:
        return np.rint(positions).astype(np.int64)

    def position(self, value: Any) -> float:
        is_index = is_number(value := plain(value)) and value == int(value)
        return value if is_index and 0 <= value < self.count else math.nan

    def positions(self, values: Sequence[Any] | np.ndarray) -> np.ndarray:
        if (numbers := _as_numbers(values, "iu")) is not None:
            return np.where((numbers >= 0) & (numbers < self.count), numbers, np.nan)
        return super().positions(values)

    def target_shares(self) -> np.ndarray:
        return np.broadcast_to(1 / self.count, self.count)

    def draw_target(self, count: int, rng: np.random.Generator) -> np.ndarray:
        return rng.integers(self.count, size=count)

    def to_json(self) -> Any:
        return {"items": self.count}


def _as_numbers(values: Sequence[Any] | np.ndarray, kinds: str) -> np.ndarray | None:
    """Returns the values as a vector with one of these kinds of dtype, or None if they are not."""
    if not isinstance(values, np.ndarray):
        # Among numbers, NumPy would take True for 1.
        if not set(map(type, values)) <= {float, int}:
            return None
        values = np.array(values)
    return values if values.ndim == 1 and values.dtype.kind in kinds else None


def _is_listing(values: Any) -> bool:
    """Returns whether a user's object is a collection of values that has an order."""
    is_iterable = isinstance(values, Iterable) and getattr(values, "ndim", None) != 0
    return is_iterable and not isinstance(values, str | bytes | Mapping | set)


def axes_of(by_name: Any) -> dict[str, Axis]:
    """Returns the axes of a user's dictionary, in which a list stands for a `Ladder`."""
    if not (isinstance(by_name, Mapping) and by_name and all(isinstance(n, str) for n in by_name)):
        raise InputError(f"a family needs a dictionary of one or more axes, not {by_name!r:.60}")
    axes = {}
    for name, axis in by_name.items():
        with located(f"axis {name!r}"):
            if not (isinstance(axis, Axis) or _is_listing(axis)):
                raise InputError(
                    f"should be a list or a jaxcur.Range, Choice, Spread or Items, not {axis!r:.60}"
                )
            axes[name] = axis if isinstance(axis, Axis) else Ladder(axis)
    return axes


def axes_to_json(axes: Mapping[str, Axis]) -> dict[str, Any]:
    """Returns the axes as data that JSON can hold, which `axes_from_json` reads."""
    written = {}
    for name, axis in axes.items():
        with located(f"axis {name!r}"):
            written[name] = axis.to_json()
    return written
