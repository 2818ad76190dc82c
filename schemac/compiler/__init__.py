"""From schemas to packages. It reads no records, and imports no torch or NumPy."""
