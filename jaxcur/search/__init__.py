"""Searches over "curricula in, values out". Nothing here imports JAX."""
