"""Choosing settings by free runs on the validation data."""
