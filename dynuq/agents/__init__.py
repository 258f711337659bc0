"""A model as an environment, planners that search through it, and agents that learn it as they go."""

import lazy_loader

# The names are in __init__.pyi. They load on first use, since planning needs neither Gymnasium nor SB3.
__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
