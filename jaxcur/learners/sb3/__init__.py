"""Stable-Baselines3 as a learner. Only `settings` and `learner` can be imported without it."""
