"""Predictions as rows, and quickly for a few examples."""
