"""What is known of curricula once they are evaluated. No JAX."""
