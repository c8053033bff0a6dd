"""The space of allowed curricula, and the order that decides between them."""

import dataclasses
import functools
import itertools
import math
import operator
from collections.abc import Iterable, Iterator, Mapping, Sequence

from jaxcur.curricula.stage import Curriculum, Stage
from jaxcur.errors import InputError, clean_name, unknown


@dataclasses.dataclass(frozen=True)
class Space:
    """Sequences of up to `max_length` different stages.

    `next_stages` and `branching` state the rule, and everything else follows from them.
    """

    stages: tuple[Stage, ...]
    max_length: int
    final: Stage | None = None

    @classmethod
    def of(cls, tasks: "Sequence[str] | Space", max_length: int, final: str = "") -> "Space":
        """Returns the paper's space over source tasks. A space is returned as it is."""
        if isinstance(tasks, Space):
            return tasks
        return cls(tuple(map(Stage, tasks)), max_length, Stage(final) if final else None)

    def next_stages(self, prefix: Sequence[str]) -> list[str]:
        """Returns the names of the stages that may follow `prefix`, whatever its length."""
        return list(itertools.filterfalse(set(prefix).__contains__, self.names))

    def branching(self, length: int) -> int:
        """Returns how many stages may follow any prefix of this length."""
        return max(0, len(self.stages) - length)

    @functools.cached_property
    def names(self) -> tuple[str, ...]:
        return tuple(stage.name for stage in self.stages)

    @functools.cached_property
    def _positions(self) -> dict[str, int]:
        return {name: position for position, name in enumerate(self.names)}

    def stage(self, name: str) -> Stage:
        """Returns a stage by its name, the final one included."""
        if self.final and name == self.final.name:
            return self.final
        return self.stages[self._positions[name]]

    @property
    def longest(self) -> int:
        """The length of the longest curriculum."""
        return sum(1 for _ in itertools.takewhile(self.branching, range(self.max_length)))

    def up_to(self, max_length: int) -> "Space":
        return dataclasses.replace(self, max_length=max_length)

    def check(self, names: Iterable[str]) -> Curriculum:
        """Returns what a user typed as a curriculum. It may be longer than `max_length`."""
        if isinstance(names, str):
            raise InputError(f"a curriculum is a list of names, such as [{names!r}], not one text")
        known = self._positions
        curriculum = tuple(n if isinstance(n, str) and n in known else clean_name(n) for n in names)
        for index, name in enumerate(curriculum):
            if self.final and name == self.final.name:
                raise InputError(f"curriculum: {name!r} is the final task, not a source task")
            if name not in known:
                raise InputError(f"curriculum: {unknown('task', name, self.names)}")
            if name in curriculum[:index] and name not in self.next_stages(curriculum[:index]):
                raise InputError(f"curriculum: the task {name!r} is repeated")
        return curriculum

    def repaired(self, names: Iterable[str]) -> Curriculum:
        """Drops each stage that may not follow those before it, and any past `max_length`."""
        curriculum: Curriculum = ()
        for name in names:
            if len(curriculum) < self.max_length and name in self.next_stages(curriculum):
                curriculum += (name,)
        return curriculum

    def extensions(self, prefix: Curriculum) -> list[Curriculum]:
        """Returns the curricula that are one stage longer."""
        room = len(prefix) < self.max_length
        return [(*prefix, name) for name in self.next_stages(prefix)] if room else []

    def continuations(
        self, prefix: Curriculum, length: int, among: Sequence[str]
    ) -> Iterator[Curriculum]:
        """Yields each way to follow `prefix` with `length` stages out of `among`, in its order."""
        if not length:
            yield ()
            return
        allowed = set(self.next_stages(prefix))
        for name in filter(allowed.__contains__, among):
            yield from ((name, *c) for c in self.continuations((*prefix, name), length - 1, among))

    def curricula(self, prefix: Curriculum = ()) -> Iterator[Curriculum]:
        """Yields every curriculum that starts with `prefix`, depth first."""
        yield prefix
        for extension in self.extensions(prefix):
            yield from self.curricula(extension)

    @functools.cached_property
    def counts(self) -> list[int]:
        """The number of curricula of each length from 0 to `max_length`."""
        factors = map(self.branching, range(self.max_length))
        return list(itertools.accumulate(factors, operator.mul, initial=1))

    @property
    def size(self) -> int:
        return self._subtrees[0]

    @functools.cached_property
    def _subtrees(self) -> list[int]:
        """For each length of a prefix, how many curricula start with it."""
        sizes = [1]
        for length in reversed(range(self.max_length)):
            sizes.append(1 + self.branching(length) * sizes[-1])
        return sizes[::-1]

    def index(self, curriculum: Curriculum) -> int:
        """Returns a curriculum's place in `curricula()`."""
        index = 0
        for length, name in enumerate(curriculum):
            position = self.next_stages(curriculum[:length]).index(name)
            index += 1 + position * self._subtrees[length + 1]
        return index

    def at(self, index: int) -> Curriculum:
        """The inverse of `index`."""
        curriculum: Curriculum = ()
        while index:
            position, index = divmod(index - 1, self._subtrees[len(curriculum) + 1])
            curriculum += (self.next_stages(curriculum)[position],)
        return curriculum

    def ranked(self, values: Mapping[Curriculum, float]) -> list[Curriculum]:
        """Sorts best first. Among equals the shorter comes first, then the order of the stages."""
        positions = self._positions

        def key(curriculum: Curriculum) -> tuple[bool, float, int, list[int]]:
            failed = math.isnan(values[curriculum])
            loss = 0 if failed else -values[curriculum]
            return failed, loss, len(curriculum), [positions[name] for name in curriculum]

        return sorted(values, key=key)
