"""Adapters for a learner that the user has written."""
