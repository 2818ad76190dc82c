"""Training: the checks before it, its schedule, its steps and its loop."""
