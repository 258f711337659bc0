"""Training a policy on a model's rollouts."""
