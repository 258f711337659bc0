"""Plumbing that knows nothing of dynamics: files, locks, memory, progress, references and workers."""
