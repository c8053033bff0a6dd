"""Compiles a loop as one CPU kernel, many times faster than dispatching each of its operations.

The XLA attribute that does this is not documented. scripts/benchmark.py shows if it stops working.
"""

from collections.abc import Callable, Hashable

import jax
import jax.numpy as jnp
from jax.experimental.xla_metadata import set_xla_metadata
from jax.extend.core import Jaxpr, subjaxprs

from jaxcur.domains.arrays import Tree

# YNNPACK's library calls cannot be part of a kernel. Do not add XLA's region analysis for copy
# insertion: in JAX 0.10 it gives wrong results for these loops.
_OPTIONS = {"xla_cpu_experimental_ynn_fusion_type": ""}
_CALLS = (
    *("scatter", "sort", "top_k", "approx_top_k", "conv_general", "fft", "pure_callback"),
    *("io_callback", "debug_", "cholesky", "lu", "qr", "eig", "svd", "triangular_solve"),
)


def as_kernel(function: Callable[..., Tree]) -> Callable[..., Tree]:
    """Makes a function one kernel inside a larger program. It must use all of its arguments."""
    inner = jax.jit(function)
    return lambda *arguments: set_xla_metadata(
        inner(*arguments), xla_cpu_small_call="true", inlineable="false"
    )


class OneKernel:
    """Like `jax.jit`, to which it falls back for a sort, a scatter or another library call."""

    def __init__(self, function: Callable[..., Tree]) -> None:
        def body(*arguments: Tree) -> tuple[Tree, Tree]:
            # XLA in JAX 0.11 aborts on a kernel with an unused argument, so this reads them all.
            firsts = [leaf.ravel()[0] for leaf in jax.tree.leaves(arguments) if leaf.size]
            return function(*arguments), sum(first.astype(jnp.float32) for first in firsts)

        self._plain, self._kernel = (
            jax.jit(body),
            jax.jit(as_kernel(body), compiler_options=_OPTIONS),
        )
        self._by_signature: dict[Hashable, jax.stages.Wrapped] = {}

    def __call__(self, *arguments: Tree) -> Tree:
        return self.chosen(*arguments)(*arguments)[0]

    def chosen(self, *arguments: Tree) -> jax.stages.Wrapped:
        """Returns the kernel if XLA can compile it for these arguments, and else the fallback."""
        leaves, structure = jax.tree.flatten(arguments)
        signature = structure, *(leaf.shape for leaf in leaves)
        if signature not in self._by_signature:
            self._by_signature[signature] = (
                self._kernel if self._compiles(arguments) else self._plain
            )
        return self._by_signature[signature]

    def _compiles(self, arguments: Tree) -> bool:
        traced = self._kernel.trace(*arguments)
        if obstacles(traced.jaxpr.jaxpr):  # To try would print LLVM's errors.
            return False
        try:
            traced.lower().compile()
        except jax.errors.JaxRuntimeError:
            return False
        return True


def obstacles(jaxpr: Jaxpr) -> set[str]:
    """Returns the operations that cannot be part of a kernel."""
    own = {eqn.primitive.name for eqn in jaxpr.eqns if eqn.primitive.name.startswith(_CALLS)}
    return own.union(*map(obstacles, subjaxprs(jaxpr)))
