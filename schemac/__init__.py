"""Compiles schemas of nested records to PyTorch. Its interface is the command line."""
