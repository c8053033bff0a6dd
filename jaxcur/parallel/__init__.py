"""Runs work in threads, in processes or on a Dask cluster."""
