"""From schemas to packages. It reads no records, and imports neither torch nor NumPy."""
