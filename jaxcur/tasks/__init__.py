"""Families of tasks, their target, and a task as a value. No JAX."""
