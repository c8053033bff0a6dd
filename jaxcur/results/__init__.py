"""Curves, metrics, statistics, tables and the store. Nothing here imports JAX."""
