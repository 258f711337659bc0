"""The central intervals whose coverage is reported, one step ahead and many."""

LEVELS = (0.5, 0.9, 0.95)
