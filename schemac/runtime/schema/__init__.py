"""Schemas, paths and errors. The compiler uses them too: standard library only."""
