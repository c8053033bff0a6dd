"""Compiles a loop as one CPU kernel, many times faster than dispatching each of its operations.

The XLA attribute that does this is not documented. scripts/benchmark.py shows if it stops working.
"""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
from jax.experimental.xla_metadata import set_xla_metadata

# YNNPACK's library calls cannot be part of a kernel. Do not add XLA's region analysis for copy
# insertion: in JAX 0.10 it gives wrong results for these loops.
_OPTIONS = {"xla_cpu_experimental_ynn_fusion_type": ""}


def one_kernel(function: Callable[..., Any]) -> Callable[..., Any]:
    """Like `jax.jit`, to which it falls back for a sort, a scatter or another library call."""

    @jax.jit
    def body(*arguments: Any) -> tuple[Any, Any]:
        # XLA in JAX 0.11 aborts on a kernel with an unused argument, so this reads them all.
        firsts = [leaf.ravel()[0] for leaf in jax.tree.leaves(arguments) if leaf.size]
        return function(*arguments), sum(first.astype(jnp.float32) for first in firsts)

    def tagged(*arguments: Any) -> tuple[Any, Any]:
        return set_xla_metadata(body(*arguments), xla_cpu_small_call="true", inlineable="false")

    kernel = jax.jit(tagged, compiler_options=_OPTIONS)
    by_signature: dict[Any, Any] = {}

    def call(*arguments: Any) -> Any:
        leaves, structure = jax.tree.flatten(arguments)
        signature = structure, *(leaf.shape for leaf in leaves)
        if signature not in by_signature:
            try:
                kernel.lower(*arguments).compile()
                by_signature[signature] = kernel
            except jax.errors.JaxRuntimeError:
                by_signature[signature] = body
        return by_signature[signature](*arguments)[0]

    return call
