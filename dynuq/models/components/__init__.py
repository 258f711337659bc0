"""What a dynamics model has beside its ensemble."""
