"""Adapters for suites of JAX environments."""
