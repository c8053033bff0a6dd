"""`jaxcur train`: one agent under a teacher. Start at `loop.py`."""
