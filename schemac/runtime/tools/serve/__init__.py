"""The rows of `predict`, quick scoring of a few examples, and the server."""
