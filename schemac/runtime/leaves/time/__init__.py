"""Times: cycles and differences, never the date itself, which would not recur."""
