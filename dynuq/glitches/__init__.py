"""Bad readings in a dataset. docs/bad-readings.md says what counts as one."""

from dynuq.glitches.glitch import Glitch, describe_glitches, mended, sound_rows, without_glitches
from dynuq.glitches.rules import absurd_cells, find_glitches

__all__ = [
    "Glitch",
    "absurd_cells",
    "describe_glitches",
    "find_glitches",
    "mended",
    "sound_rows",
    "without_glitches",
]
