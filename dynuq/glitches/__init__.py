"""What a dataset's rows show of themselves: bad readings, and columns that wrap around.

Only `Transitions` looks for them. docs/bad-readings.md says what counts as a bad reading.
"""

from dynuq.glitches.circles import find_circles
from dynuq.glitches.glitch import Glitch, describe_glitches, warn_of_glitches, without_glitches
from dynuq.glitches.rules import find_glitches

__all__ = [
    "Glitch",
    "describe_glitches",
    "find_circles",
    "find_glitches",
    "warn_of_glitches",
    "without_glitches",
]
