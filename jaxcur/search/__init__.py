"""The paper's framework: searches for the best fixed curriculum."""
