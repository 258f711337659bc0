"""The one training loop, from examples to trained ensembles."""
