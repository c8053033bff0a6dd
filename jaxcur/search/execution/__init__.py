"""Curricula in, results out: the evaluator, and how it shares and spreads its training."""
