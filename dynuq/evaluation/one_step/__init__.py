"""Scores of predictions one step ahead."""
