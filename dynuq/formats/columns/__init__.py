"""From a file's named columns to a table with one row for each step."""
