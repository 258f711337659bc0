"""The Tasks of the environments that dynuq knows."""
