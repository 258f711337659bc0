"""Probabilistic dynamics models for model-based reinforcement learning.

Shapes, everywhere: E members, B batch, O observation, A action, D target, H horizon.
"""

import lazy_loader

# The names are in __init__.pyi. They load on first use:
# collecting needs no torch, and training no simulator.
__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
