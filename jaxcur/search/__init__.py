"""Searches over curricula, in plain Python. Nothing here imports JAX."""
