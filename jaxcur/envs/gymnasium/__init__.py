"""Gymnasium environments as domains, and any task as a Gymnasium environment."""
