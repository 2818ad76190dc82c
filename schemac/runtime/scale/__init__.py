"""For data beyond memory, and for several processes."""
