"""Learners: the protocol, its adapters, and Sarsa(λ) over tile layers."""
