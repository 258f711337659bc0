"""What a dataset's rows show of themselves: bad readings, and columns that wrap around.

Only `Transitions` looks for them. docs/bad-readings.md says what counts as a bad reading.
"""

from dynuq.readings.bad_reading import (
    BadReading,
    describe_bad_readings,
    warn_of_bad_readings,
    without_bad_readings,
)
from dynuq.readings.circles import find_circles
from dynuq.readings.rules import find_bad_readings

__all__ = [
    "BadReading",
    "describe_bad_readings",
    "find_bad_readings",
    "find_circles",
    "warn_of_bad_readings",
    "without_bad_readings",
]
