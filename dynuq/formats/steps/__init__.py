"""From a table's rows to the steps that happened."""
