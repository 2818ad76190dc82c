"""From exact columns to the numbers that a network reads. NumPy only."""
