"""Results in one SQLite file. No JAX."""
