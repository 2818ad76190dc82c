"""Lists of numbers whose positions mean something."""
