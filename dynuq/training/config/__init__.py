"""A training's settings, and how they are chosen."""
