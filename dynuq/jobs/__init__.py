"""Whole jobs, from files to files: what the commands run."""
