"""Reads what earlier releases wrote. Nothing outside this package knows an old format."""
