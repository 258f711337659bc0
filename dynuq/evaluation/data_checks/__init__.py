"""What some data can show, whatever the model."""
