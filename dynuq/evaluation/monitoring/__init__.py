"""Noticing that a system no longer behaves like its model."""
