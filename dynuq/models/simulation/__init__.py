"""Stepping a model through time."""
