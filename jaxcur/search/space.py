"""The space of curricula, and the order that decides between them."""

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
