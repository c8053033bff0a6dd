"""Proximal policy optimization (Schulman and others, arXiv 1707.06347)."""
