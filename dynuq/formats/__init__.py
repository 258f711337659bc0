"""Transitions from what users already have. docs/own-data.md describes each source."""

from dynuq.formats.sb3 import from_replay_buffer
from dynuq.formats.sources import read

__all__ = ["from_replay_buffer", "read"]
