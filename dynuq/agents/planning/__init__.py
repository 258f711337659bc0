"""Choosing actions by searching through a model."""
