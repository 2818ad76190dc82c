"""From files and in-memory records to exact columns."""
