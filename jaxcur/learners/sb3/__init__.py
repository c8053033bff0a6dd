"""Stable-Baselines3 as a learner. Only `settings` can be imported without it."""
