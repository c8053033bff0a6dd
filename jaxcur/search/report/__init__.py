"""Draws what a study found. Nothing here trains."""
