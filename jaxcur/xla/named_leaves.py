"""A pytree as NumPy arrays by name, for a file that holds data and no code."""

from collections.abc import Mapping

import jax
import numpy as np

from jaxcur.xla.arrays import Tree


def named_leaves(tree: Tree) -> dict[str, np.ndarray]:
    return {
        _name(path): np.asarray(jax.random.key_data(leaf) if _is_key(leaf) else leaf)
        for path, leaf in jax.tree.leaves_with_path(tree)
    }


def with_leaves(template: Tree, arrays: Mapping[str, np.ndarray]) -> Tree:
    """Raises `KeyError` or `ValueError` for arrays from a tree of other shapes."""

    def replaced(path: Tree, leaf: Tree) -> Tree:
        array = arrays[_name(path)]
        if _is_key(leaf):
            return jax.random.wrap_key_data(
                jax.numpy.asarray(array), impl=jax.random.key_impl(leaf)
            )
        if array.shape != np.shape(leaf):
            raise ValueError(f"{_name(path)} has the shape {array.shape}")
        return array.item() if isinstance(leaf, int) else array.view(leaf.dtype)

    return jax.tree.map_with_path(replaced, template)


def _name(path: Tree) -> str:
    return jax.tree_util.keystr(path, simple=True, separator=".")


def _is_key(leaf: Tree) -> bool:
    return isinstance(leaf, jax.Array) and jax.dtypes.issubdtype(leaf.dtype, jax.dtypes.prng_key)
