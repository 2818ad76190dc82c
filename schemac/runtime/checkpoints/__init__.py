"""Checkpoints, and how they follow a schema as it changes."""
