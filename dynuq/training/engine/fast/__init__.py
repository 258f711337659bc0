"""The tuned training of the built-in network. It does what `training/step.py` does, only faster."""
