"""Runs and their history. The logic is written once, over backends that only store rows."""
