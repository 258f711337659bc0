"""What agents that learn their model share."""
