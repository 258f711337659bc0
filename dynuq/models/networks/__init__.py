"""Ensembles of networks, from inputs to a distribution of targets."""
