"""Roll out a policy in a Gymnasium environment, into `Transitions`."""

from dynuq.collectors.collection import collect

__all__ = ["collect"]
