"""From a user's transitions to a network's examples."""
