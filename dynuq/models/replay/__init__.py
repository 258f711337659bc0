"""The fast step: torch code is recorded once, and then replayed on buffers that were made for it."""
