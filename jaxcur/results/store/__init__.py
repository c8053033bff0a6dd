"""Results in one SQLite file. docs/store.md describes the format."""
