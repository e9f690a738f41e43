"""Rubrics, stages, weights and pacing, as pure functions."""
