"""Finds solutions by going back to saved states, and has the agent imitate them."""
