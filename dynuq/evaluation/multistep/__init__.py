"""Scores of predictions many steps ahead."""
