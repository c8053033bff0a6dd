"""Stages, curricula and runs, and the space of curricula that a search may try.

A stage is one element of a curriculum. A run is a stage, trained by agents with a given past.
"""

import collections
import dataclasses
import functools
import itertools
import math
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Literal, NamedTuple

from jaxcur import limits
from jaxcur.errors import InputError, clean_name, unknown

# Users, JSON and the store see a curriculum as its stages' names. `Space.stage` parses each.
Curriculum = tuple[str, ...]
# The names of the baselines that spend a whole budget on all tasks, the final ones included.
UNIFORM = "(uniform)"
TEACHER = "(teacher)"
AUTO_TEACHER = "(auto_teacher)"
Role = Literal["source", "uniform", "teacher", "auto_teacher", "final"]
MIXING_ROLES: dict[str, Role] = {
    UNIFORM: "uniform",
    TEACHER: "teacher",
    AUTO_TEACHER: "auto_teacher",
}
# How much of a final task is trained: all of it, or as much as jumpstart needs.
Cutoff = Literal["all", "jumpstart"]


class Stage(NamedTuple):
    """Training on a task, or on episodes drawn from several, for a share of their own length."""

    tasks: tuple[str, ...]
    share: float = 1
    role: Role = "source"
    cutoff: Cutoff = "all"

    @property
    def name(self) -> str:
        if self.role not in ("source", "final"):
            return f"({self.role})"
        return "+".join(self.tasks) + ("" if self.share == 1 else f"@{float(self.share)!r}")

    @property
    def is_final(self) -> bool:
        return self.role == "final"

    @property
    def whole(self) -> "Stage":
        """The same stage without a cutoff."""
        return self._replace(cutoff="all")


def describe(curriculum: Curriculum) -> str:
    """Returns a curriculum as text for a user."""
    return ", ".join(curriculum) or "(no curriculum)"


Stages = tuple[Stage, ...]  # A run's stage, after the earlier ones that have shaped its agents.


class Run(NamedTuple):
    """Some trials in the last of `stages`, by agents that went through the others and no more."""

    trials: range
    stages: Stages

    @property
    def stage(self) -> Stage:
        return self.stages[-1]

    @property
    def parent(self) -> "Run | None":
        """The run whose agents this run starts from. It is None if the agents are untrained."""
        return Run(self.trials, self.stages[:-1]) if len(self.stages) > 1 else None


class _Branch(NamedTuple):
    """The stages of one number of tasks that may follow a prefix."""

    choices: int
    size: int  # The curricula that start with the prefix and any one of those stages.
    used: int  # How many tasks are used once such a stage is added.


@dataclasses.dataclass(frozen=True)
class Space:
    """Sequences of up to `max_length` stages. Without `repeats`, no task is in two of them."""

    tasks: tuple[str, ...]  # The source tasks.
    max_length: int
    finals: tuple[str, ...] = ()
    durations: tuple[float, ...] = (1,)  # In rising order.
    repeats: bool = False
    mix: int = 1

    @classmethod
    def of(cls, tasks: "Sequence[str] | Space", max_length: int) -> "Space":
        """Returns the paper's space over source tasks. A space is returned as it is."""
        return tasks if isinstance(tasks, Space) else cls(tuple(tasks), max_length)

    @functools.cached_property
    def is_plain(self) -> bool:
        """Whether this is the paper's space."""
        return (self.durations, self.repeats, self.mix) == ((1,), False, 1)

    @functools.cached_property
    def stages(self) -> dict[str, Stage]:
        """By name: single tasks first, and each task's durations together."""
        count = sum(self._choices(0).values())
        limits.enforce(count, limits.STAGES, "stages", "under [space], lower mix or durations")
        groups = (g for size in self._choices(0) for g in itertools.combinations(self.tasks, size))
        stages = [Stage(group, share) for group in groups for share in self.durations]
        for stage in stages:
            if stage != Stage((stage.name,)) and stage.name in {*self.tasks, *self.finals}:
                raise InputError(f"space: {stage.name!r} names both a task and a stage; rename it")
        return {stage.name: stage for stage in stages}

    @functools.cached_property
    def names(self) -> tuple[str, ...]:
        return tuple(self.stages)

    @functools.cached_property
    def _positions(self) -> dict[str, int]:
        return {name: position for position, name in enumerate(self.names)}

    def next_stages(self, prefix: Sequence[str]) -> list[str]:
        """Returns the names of the stages that may follow `prefix`, whatever its length."""
        if self.is_plain:
            return list(itertools.filterfalse(set(prefix).__contains__, self.names))
        used = set() if self.repeats else {t for name in prefix for t in self.stage(name).tasks}
        return [name for name, stage in self.stages.items() if used.isdisjoint(stage.tasks)]

    def _choices(self, used: int) -> dict[int, int]:
        """Counts the stages of each number of tasks that may follow once so many are used."""
        left = len(self.tasks) - (0 if self.repeats else used)
        sizes = range(1, min(self.mix, left) + 1)
        return {size: math.comb(left, size) * len(self.durations) for size in sizes}

    def branching(self, length: int) -> int:
        """Returns the most stages that may follow a prefix of this length."""
        return sum(self._choices(length).values())

    def stage(self, name: str) -> Stage:
        """Parses the name of a stage or of a final task. It need not be one of `stages`."""
        if name in self.stages:
            return self.stages[name]
        if name in self.tasks or name in self.finals:
            return Stage((name,), role="source" if name in self.tasks else "final")
        if name in MIXING_ROLES:
            return Stage((*self.tasks, *self.finals), role=MIXING_ROLES[name])
        head, marked, tail = name.rpartition("@")
        try:
            tasks, share = (head, float(tail)) if marked else (name, 1)
        except ValueError:
            tasks = name
            share = 1
        members = self._members(tasks)
        if not 0 < share <= limits.DURATION:
            raise InputError(
                f"curriculum: in {name!r}, the share after the @ should be above 0 and up to "
                f"{limits.DURATION}"
            )
        if len(set(members)) < len(members):
            raise InputError(f"curriculum: {name!r} has a task twice")
        return Stage(tuple(sorted(members, key=self.tasks.index)), share)

    def _members(self, text: str) -> list[str]:
        """Splits a mixture's name. A task's name may hold a plus, so the longest fit goes first."""
        parts = text.split("+")
        for count in range(len(parts), 0, -1):
            name = "+".join(parts[:count]).strip()
            if name in self.finals:
                raise InputError(f"curriculum: {name!r} is the final task, not a source task")
            if name in self.tasks:
                return [name, *(self._members("+".join(parts[count:])) if parts[count:] else [])]
        raise InputError(f"curriculum: {unknown('task', parts[0].strip(), self.tasks)}")

    @property
    def longest(self) -> int:
        """The length of the longest curriculum."""
        return sum(1 for _ in itertools.takewhile(self.branching, range(self.max_length)))

    def up_to(self, max_length: int) -> "Space":
        return dataclasses.replace(self, max_length=max_length)

    def check(self, names: Iterable[str], *, any_stage: bool = False) -> Curriculum:
        """Returns what a user typed as a curriculum. It may be longer than `max_length`.

        With `any_stage`, it may have durations and mixtures that a search would not try.
        """
        if isinstance(names, str):
            raise InputError(f"a curriculum is a list of names, such as [{names!r}], not one text")
        known = self.stages
        curriculum = tuple(
            n if isinstance(n, str) and n in known else self._spelt(n) for n in names
        )
        used: set[str] = set()
        for name in curriculum:
            if not (any_stage or name in known):
                raise InputError(
                    f"curriculum: the stage {name!r} is not in this [space]; allow it with "
                    "`durations` or `mix` in that table of the experiment"
                )
            for task in self.stage(name).tasks:
                if task in used and not self.repeats:
                    raise InputError(
                        f"curriculum: the task {task!r} is repeated; to allow that, set repeats = "
                        "true under [space]"
                    )
                used.add(task)
        return curriculum

    def _spelt(self, typed: str) -> str:
        name = clean_name(typed)
        if name in self.finals:
            raise InputError(f"curriculum: {name!r} is the final task, not a source task")
        if name in MIXING_ROLES:
            return name
        stage = self.stage(name)
        if self.stage(stage.name) != stage:
            raise InputError(f"curriculum: {name!r} reads as another task's name; rename that one")
        return stage.name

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
    def _counts_by_used(self) -> list[collections.Counter[int]]:
        """For each length, how many curricula use each number of tasks."""
        levels = [collections.Counter([0])]
        for _ in range(self.max_length):
            levels.append(collections.Counter())
            for used, count in levels[-2].items():
                for size, choices in self._choices(used).items():
                    levels[-1][self._after(used, size)] += count * choices
        return levels

    def _after(self, used: int, size: int) -> int:
        return 0 if self.repeats else used + size

    @functools.cached_property
    def counts(self) -> list[int]:
        """The number of curricula of each length from 0 to `max_length`."""
        return [level.total() for level in self._counts_by_used]

    @property
    def size(self) -> int:
        return sum(self.counts)

    @functools.cached_property
    def _branches(self) -> dict[tuple[int, int], list[_Branch]]:
        """What may follow a prefix, by its length and its number of tasks, as in `next_stages`."""
        branches: dict[tuple[int, int], list[_Branch]] = {}
        for length in reversed(range(self.max_length)):
            for used in self._counts_by_used[length]:
                branches[length, used] = []
                for size, choices in self._choices(used).items():
                    after = self._after(used, size)
                    below = sum(b.choices * b.size for b in branches.get((length + 1, after), ()))
                    branches[length, used].append(_Branch(choices, 1 + below, after))
        return branches

    def index(self, curriculum: Curriculum) -> int:
        """Returns a curriculum's place in `curricula()`."""
        index = used = 0
        if self.is_plain:  # Exhausting asks this of every curriculum.
            free = list(self.names)
            for length, name in enumerate(curriculum):
                del free[position := free.index(name)]
                index += 1 + position * self._branches[length, length][0].size
            return index
        for length, name in enumerate(curriculum):
            position = self.next_stages(curriculum[:length]).index(name)
            for choices, size, after in self._branches[length, used]:
                index += min(position, choices) * size
                position = position - choices
                used = after
                if position < 0:
                    break
            index += 1
        return index

    def at(self, index: int) -> Curriculum:
        """Returns the curriculum at a place in `curricula()`. It is the inverse of `index`."""
        curriculum: Curriculum = ()
        used = 0
        while index:
            index = index - 1
            position = 0
            for choices, size, after in self._branches[len(curriculum), used]:
                passed = min(index // size, choices)
                index = index - passed * size
                position = position + passed
                used = after
                if passed < choices:
                    break
            curriculum += (self.next_stages(curriculum)[position],)
        return curriculum

    def ranked(
        self, values: Mapping[Curriculum, float], most: int | None = None
    ) -> list[Curriculum]:
        """Returns the best curricula first, and no more than `most` of them.

        Among equals the shorter comes first, and then the order of the stages decides.
        """
        positions = self._positions
        contenders = list(values)
        numbers = sorted(itertools.filterfalse(math.isnan, values.values())) if most else []
        if most and len(numbers) > most:  # The full key is slow, and few curricula need it.
            least = numbers[-most]
            contenders = [curriculum for curriculum, value in values.items() if value >= least]

        def key(curriculum: Curriculum) -> tuple[bool, float, int, list[int]]:
            failed = math.isnan(values[curriculum])
            loss = 0 if failed else -values[curriculum]
            return failed, loss, len(curriculum), [positions[name] for name in curriculum]

        return sorted(contenders, key=key)[:most]
