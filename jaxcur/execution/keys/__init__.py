"""What a stored result is filed under: all that it depends on, and nothing else."""
