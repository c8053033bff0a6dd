"""Searches over "curricula in, values out". The paper's are in `paper.py`. No JAX."""
