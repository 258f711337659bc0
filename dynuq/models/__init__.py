"""Models, and all that one is made of. `interface.Model` is what the rest of dynuq uses."""
