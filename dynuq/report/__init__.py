"""Tables and figures: presentation only."""
