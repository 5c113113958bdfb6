"""How much variety a model has, and how much it has lost since its start."""
