"""Views and criteria in, verdicts out."""
