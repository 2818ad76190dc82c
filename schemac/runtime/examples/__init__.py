"""From records to the examples that a model sees: each, group, where and labels."""
