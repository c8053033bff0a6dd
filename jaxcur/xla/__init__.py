"""What works around the compiler: single kernels, padding, indexing and options."""
