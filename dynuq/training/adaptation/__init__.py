"""Correcting a trained model from a few rows of a system that has changed."""
