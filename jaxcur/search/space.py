"""The space of curricula, and the order that decides between them."""

import functools
import math
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence

from jaxcur.errors import InputError, clean_name, unknown

Curriculum = tuple[str, ...]
Evaluate = Callable[[list[Curriculum]], Iterable[float]]


def as_curriculum(names: Iterable[str], sources: Sequence[str], final: str = "") -> Curriculum:
    """Checks that `names` are source tasks without repeats."""
    if isinstance(names, str):
        raise InputError(f"a curriculum is a list of names, such as [{names!r}], not one text")
    curriculum = tuple(name if name in sources else clean_name(name) for name in names)
    for index, name in enumerate(curriculum):
        if name and name == final:
            raise InputError(f"curriculum: {name!r} is the final task, not a source task")
        if name not in sources:
            raise InputError(f"curriculum: {unknown('task', name, sources)}")
        if name in curriculum[:index]:
            raise InputError(f"curriculum: the task {name!r} is repeated")
    return curriculum


def describe(curriculum: Curriculum) -> str:
    return ", ".join(curriculum) or "(no curriculum)"


@functools.cache
def count_curricula(tasks: int, max_length: int) -> int:
    return sum(math.perm(tasks, length) for length in range(max_length + 1))


def all_curricula(
    tasks: Sequence[str], max_length: int, prefix: Curriculum = ()
) -> Iterator[Curriculum]:
    """Yields every curriculum that starts with `prefix`, depth first."""
    yield prefix
    if len(prefix) < max_length:
        for task in tasks:
            if task not in prefix:
                yield from all_curricula(tasks, max_length, (*prefix, task))


def ranked(values: Mapping[Curriculum, float], tasks: Sequence[str]) -> list[Curriculum]:
    """Sorts best first. Among equals the shorter comes first, then the order of `tasks`."""
    position = {task: index for index, task in enumerate(tasks)}

    def key(curriculum: Curriculum) -> tuple[bool, float, int, list[int]]:
        failed = math.isnan(values[curriculum])
        loss = 0 if failed else -values[curriculum]
        return failed, loss, len(curriculum), [position[task] for task in curriculum]

    return sorted(values, key=key)


def index_of(curriculum: Curriculum, tasks: Sequence[str], max_length: int) -> int:
    """Returns a curriculum's place in `all_curricula`."""
    unused, index = list(tasks), 0
    for depth, task in enumerate(curriculum, 1):
        position = unused.index(task)
        del unused[position]
        index += 1 + position * count_curricula(len(unused), max_length - depth)
    return index


def curriculum_at(index: int, tasks: Sequence[str], max_length: int) -> Curriculum:
    """The inverse of `index_of`."""
    unused = list(tasks)
    chosen: list[str] = []
    while index:
        subtree = count_curricula(len(unused) - 1, max_length - len(chosen) - 1)
        position, index = divmod(index - 1, subtree)
        chosen.append(unused.pop(position))
    return tuple(chosen)
