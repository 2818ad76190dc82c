"""Records as exact columns, and the examples that are made of them."""
