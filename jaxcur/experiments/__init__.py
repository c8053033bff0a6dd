"""Experiments: their settings, their files and the bundled ones."""
