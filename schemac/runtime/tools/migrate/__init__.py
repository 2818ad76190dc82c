"""Opening a checkpoint whose schema has changed since."""
