"""Farama's MiniGrid: its rules as a pure step function, on levels from its own generators."""
