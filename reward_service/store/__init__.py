"""Rows and compare-and-set, on SQLite and Redis. It knows none of the rules of a run."""
