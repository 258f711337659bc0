"""A model as an environment."""
