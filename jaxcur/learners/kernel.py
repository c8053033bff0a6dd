"""Compiles a loop as one CPU kernel, many times faster than dispatching each of its operations.

The XLA attribute that does this is not documented. scripts/benchmark.py shows if it stops working.
"""

from collections.abc import Callable, Hashable

import jax
import jax.numpy as jnp
from jax.experimental.xla_metadata import set_xla_metadata

from jaxcur.domains.arrays import Tree

# YNNPACK's library calls cannot be part of a kernel. Do not add XLA's region analysis for copy
# insertion: in JAX 0.10 it gives wrong results for these loops.
_OPTIONS = {"xla_cpu_experimental_ynn_fusion_type": ""}


class OneKernel:
    """Like `jax.jit`, to which it falls back for a sort, a scatter or another library call."""

    def __init__(self, function: Callable[..., Tree]) -> None:
        @jax.jit
        def body(*arguments: Tree) -> tuple[Tree, Tree]:
            # XLA in JAX 0.11 aborts on a kernel with an unused argument, so this reads them all.
            firsts = [leaf.ravel()[0] for leaf in jax.tree.leaves(arguments) if leaf.size]
            return function(*arguments), sum(first.astype(jnp.float32) for first in firsts)

        def tagged(*arguments: Tree) -> tuple[Tree, Tree]:
            return set_xla_metadata(body(*arguments), xla_cpu_small_call="true", inlineable="false")

        self._plain, self._kernel = body, jax.jit(tagged, compiler_options=_OPTIONS)
        self._by_signature: dict[Hashable, jax.stages.Wrapped] = {}

    def __call__(self, *arguments: Tree) -> Tree:
        return self.chosen(*arguments)(*arguments)[0]

    def chosen(self, *arguments: Tree) -> jax.stages.Wrapped:
        """Returns the kernel if XLA can compile it for these arguments, and else the fallback."""
        leaves, structure = jax.tree.flatten(arguments)
        signature = structure, *(leaf.shape for leaf in leaves)
        if signature not in self._by_signature:
            try:
                self._kernel.lower(*arguments).compile()
                self._by_signature[signature] = self._kernel
            except jax.errors.JaxRuntimeError:
                self._by_signature[signature] = self._plain
        return self._by_signature[signature]
