"""The members' state, and the plain way to step and score them."""
