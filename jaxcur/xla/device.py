"""What a learner needs to know of the device that it runs on."""

import jax

# A function that has been called before raises the second.
OUT_OF_MEMORY_ERRORS = jax.errors.JaxRuntimeError, ValueError


def is_accelerator() -> bool:
    return jax.default_backend() != "cpu"


def device_bytes() -> int | None:
    """The memory that JAX may use on an accelerator. A CPU gives no figure."""
    return (jax.local_devices()[0].memory_stats() or {}).get("bytes_limit")


def is_out_of_memory(error: Exception) -> bool:
    """XLA has no class for this, but starts the message with its status code."""
    return "RESOURCE_EXHAUSTED" in str(error)
