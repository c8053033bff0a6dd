"""Tasks as pure JAX functions, and their tabulation."""
