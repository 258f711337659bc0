"""The one training loop. `dynuq.fit` is its public face."""
