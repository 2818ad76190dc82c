"""Trees, tables and values as text."""
