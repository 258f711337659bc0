"""From an ensemble to one small network that predicts as it does."""
