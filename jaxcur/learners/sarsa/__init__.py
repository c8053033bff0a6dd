"""The paper's learner: Sarsa(λ) over layers of tiles."""
