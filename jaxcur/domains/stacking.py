"""Stacks tasks of one shape, so that one compiled program serves them all.

An environment then holds its task's index, and the program does not grow with the number of tasks.
"""

import dataclasses
from collections.abc import Hashable, Sequence

import jax
import numpy as np

from jaxcur.domains.task import Task
from jaxcur.domains.traced_numbers import with_traced_numbers
from jaxcur.domains.tracing import Alignable, DomainArgument
from jaxcur.xla.arrays import Index, Tree
from jaxcur.xla.indexing import get


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True)
class Stack:
    """Pytrees of one shape. An array that is the same object in all of them is kept once."""

    arrays: Tree
    stacked: tuple[bool, ...] = dataclasses.field(metadata={"static": True})  # For each leaf.

    @classmethod
    def of(cls, trees: Sequence[Tree]) -> "Stack":
        columns = list(zip(*map(jax.tree.leaves, trees), strict=True))
        stacked = tuple(any(leaf is not column[0] for leaf in column) for column in columns)
        leaves = [np.stack(c) if flag else c[0] for c, flag in zip(columns, stacked, strict=True)]
        return cls(jax.tree.unflatten(jax.tree.structure(trees[0]), leaves), stacked)

    def at(self, row: Index) -> Tree:
        leaves, structure = jax.tree.flatten(self.arrays)
        pairs = zip(leaves, self.stacked, strict=True)
        return jax.tree.unflatten(structure, [get(x, row) if flag else x for x, flag in pairs])


def compiled_forms(tasks: Sequence[Task], *, evaluation: bool) -> list[DomainArgument]:
    """Returns the tasks' domains for compiled code, in one shape where their class can give it."""
    forms = [task.compiled_form(evaluation=evaluation) for task in tasks]
    kind = type(forms[0])
    if len(forms) > 1 and issubclass(kind, Alignable) and all(type(f) is kind for f in forms):
        forms = kind.aligned(forms)
    elif len(forms) > 1 and any(task.place for task in tasks):
        forms = with_traced_numbers(forms)
    return list(map(DomainArgument.of, forms))


def groups_by_shape(trees: Sequence[Tree]) -> list[list[int]]:
    """Returns the indices of the pytrees that can share each `Stack`."""
    groups: dict[Hashable, list[int]] = {}
    for index, tree in enumerate(trees):
        leaves, structure = jax.tree.flatten(tree)
        groups.setdefault((structure, *((x.shape, x.dtype) for x in leaves)), []).append(index)
    return list(groups.values())
