"""Steps from the tree that a frontend read to the one that is rendered."""
