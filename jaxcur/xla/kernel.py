"""Compiles a loop as one CPU kernel, many times faster than dispatching each of its operations.

The XLA attribute that does this is not documented. Where it has no effect, a warning says so.
"""

import functools
import math
from collections.abc import Callable, Hashable, Iterator

import jax
import jax.numpy as jnp
from jax.experimental.xla_metadata import set_xla_metadata
from jax.extend.core import Jaxpr, JaxprEqn, subjaxprs

from jaxcur.errors import warn
from jaxcur.xla.arrays import Tree, plain_leaves
from jaxcur.xla.device import known_options, single_thread_device

# This XLA compiles each operation and then joins them. It does so for a loop like ours only on a
# device with one thread. On another it silently leaves them apart, which is 30 times slower.
JOINS_KERNELS = jax.__version_info__ >= (0, 12)
# YNNPACK's library calls cannot be part of a kernel. Do not add XLA's region analysis for copy
# insertion: in JAX 0.10 it gives wrong results for these loops.
_OPTIONS = {"xla_cpu_experimental_ynn_fusion_type": "", "xla_cpu_parallel_codegen_split_count": 1}
# This makes a loop of a scatter to several places. One to a single place is always a plain store.
_FOR_SCATTERS = {"xla_cpu_use_fusion_emitters": False}
_WIDE = {"xla_cpu_prefer_vector_width": 512}
_CALLS = (
    *("sort", "top_k", "approx_top_k", "conv_general", "fft", "pure_callback", "io_callback"),
    *("debug_", "cholesky", "lu", "qr", "eig", "svd", "triangular_solve"),
)


def _tagged(function: Callable[..., Tree]) -> Callable[..., Tree]:
    inner = jax.jit(function)
    return lambda *arguments: set_xla_metadata(
        inner(*arguments), xla_cpu_small_call="true", inlineable="false"
    )


def _is_one_kernel(function: jax.stages.Wrapped, *arguments: Tree) -> bool:
    try:
        text = function.lower(*arguments).compile().as_text() or ""
    except jax.errors.JaxRuntimeError:
        return False
    entry = text.partition("\nENTRY")[2]
    return "xla_cpu_small_call" in entry and " while(" not in entry


@functools.cache
def attribute_works() -> bool:
    """Tries it with no loop, since XLA makes kernels of small loops by itself."""
    with jax.default_device(jax.devices("cpu")[0]):
        works = _is_one_kernel(jax.jit(_tagged(jnp.negative)), jax.ShapeDtypeStruct((), "float32"))
    if not works:
        warn(
            f"JAX {jax.__version__} cannot compile a loop as one kernel, so training on a CPU is "
            "many times slower; an older JAX may help"
        )
    return works


def as_kernel(function: Callable[..., Tree]) -> Callable[..., Tree]:
    """Makes a function one kernel inside a larger program. It must use all of its arguments."""
    tagged = _tagged(function)
    return lambda *arguments: (tagged if attribute_works() else function)(*arguments)


class OneKernel:
    """Like `jax.jit`, to which it falls back for a sort or another call to a library."""

    def __init__(self, function: Callable[..., Tree], *, wide: bool = False) -> None:
        """`wide` allows 512-bit vectors, which may change the order of a sum."""

        def body(*arguments: Tree) -> tuple[Tree, Tree]:
            # XLA in JAX 0.11 aborts on a kernel with an unused argument, so this reads them all.
            firsts = [leaf.ravel()[0] for leaf in plain_leaves(arguments) if leaf.size]
            return function(*arguments), sum(first.astype(jnp.float32) for first in firsts)

        self.plain = jax.jit(body)
        self._tagged = _tagged(body)
        self._options = _OPTIONS | (_WIDE if wide else {})
        self._by_signature: dict[Hashable, jax.stages.Wrapped] = {}

    def __call__(self, *arguments: Tree) -> Tree:
        if not JOINS_KERNELS:
            return self.chosen(*arguments)(*arguments)[0]
        with jax.default_device(single_thread_device()):
            arguments = jax.device_get(arguments)
            return jax.device_get(self.chosen(*arguments)(*arguments)[0])

    def chosen(self, *arguments: Tree) -> jax.stages.Wrapped:
        """Returns the kernel if XLA can compile it for these arguments, and else `plain`."""
        leaves, structure = jax.tree.flatten(arguments)
        signature = structure, *(leaf.shape for leaf in leaves)
        if signature not in self._by_signature:
            self._by_signature[signature] = self._kernel(arguments) or self.plain
        return self._by_signature[signature]

    def _kernel(self, arguments: Tree) -> jax.stages.Wrapped | None:
        jaxpr = self.plain.trace(*arguments).jaxpr.jaxpr
        if obstacles(jaxpr):  # To try would print LLVM's errors.
            return None
        options = self._options | (_FOR_SCATTERS if any(map(_is_wide_scatter, _all(jaxpr))) else {})
        kernel = jax.jit(self._tagged, compiler_options=known_options(options))
        if _is_one_kernel(kernel, *arguments):
            return kernel
        attribute_works()  # It warns if the fault is JAX's, and not this function's.
        return None


def _all(jaxpr: Jaxpr) -> Iterator[JaxprEqn]:
    yield from jaxpr.eqns
    for inner in subjaxprs(jaxpr):
        yield from _all(inner)


def _is_wide_scatter(eqn: JaxprEqn) -> bool:
    indices: Tree = eqn.primitive.name.startswith("scatter") and eqn.invars[1].aval
    return bool(indices) and math.prod(indices.shape[:-1]) > 1


def obstacles(jaxpr: Jaxpr) -> set[str]:
    """Returns the operations that cannot be part of a kernel."""
    return {eqn.primitive.name for eqn in _all(jaxpr) if eqn.primitive.name.startswith(_CALLS)}
