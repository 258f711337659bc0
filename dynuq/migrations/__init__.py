"""All that exists only so that the files of earlier releases open, as functions of plain data."""
