"""Training, comparing and scoring models, in run folders."""
