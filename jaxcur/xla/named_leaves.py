"""A pytree as NumPy arrays by name, for a file that holds data and no code."""

from collections.abc import Callable, Mapping

import jax
import numpy as np

from jaxcur.xla.arrays import Tree, is_key, plain_leaves

Layout = Callable[[Tree], Tree]  # Arranges a tree's leaves under the names that the file has.


def named_leaves(tree: Tree, layout: Layout) -> dict[str, np.ndarray]:
    leaves = plain_leaves(tree)
    return {name: np.asarray(leaves[index]) for name, index in _indices(tree, layout).items()}


def with_leaves(template: Tree, layout: Layout, arrays: Mapping[str, np.ndarray]) -> Tree:
    """Raises `KeyError` or `ValueError` for arrays from a tree of other shapes."""
    leaves, structure = jax.tree.flatten(template)
    for name, index in _indices(template, layout).items():
        array, leaf = arrays[name], leaves[index]
        if is_key(leaf):
            words = jax.numpy.asarray(array)
            leaves[index] = jax.random.wrap_key_data(words, impl=jax.random.key_impl(leaf))
        elif array.shape != np.shape(leaf):
            raise ValueError(f"{name} has the shape {array.shape}")
        else:
            leaves[index] = array.item() if isinstance(leaf, int) else array.view(leaf.dtype)
    return jax.tree.unflatten(structure, leaves)


def _indices(tree: Tree, layout: Layout) -> dict[str, int]:
    structure: Tree = jax.tree.structure(tree)
    named = jax.tree.leaves_with_path(layout(structure.unflatten(range(structure.num_leaves))))
    assert len(named) == structure.num_leaves, "the layout leaves something out"
    return {jax.tree_util.keystr(path, simple=True, separator="."): index for path, index in named}
