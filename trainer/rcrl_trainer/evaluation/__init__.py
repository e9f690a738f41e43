"""Measure trained models with any judge that the service can run."""
