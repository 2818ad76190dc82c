"""How scalars are read: one folder for each kind."""
