"""What a dataset shows of its Task."""
