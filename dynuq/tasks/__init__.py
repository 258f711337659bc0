"""From a name or a stored Task to a whole one, held against data. This needs no simulator."""
