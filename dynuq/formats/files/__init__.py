"""From a file of each kind to named columns."""
