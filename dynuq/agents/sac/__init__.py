"""What dynuq adds to Stable-Baselines3's SAC: other networks, coloured exploration and a quicker update."""
