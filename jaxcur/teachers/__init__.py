"""Teachers choose the task of each episode from how the agent is doing. No JAX."""
