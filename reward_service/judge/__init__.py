"""Rollouts and criteria in, verdicts out."""
