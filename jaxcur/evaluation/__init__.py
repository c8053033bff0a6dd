"""Curricula in, learning curves and metrics out."""
