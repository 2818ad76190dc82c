"""The network and heads as a file that runs without the package."""
