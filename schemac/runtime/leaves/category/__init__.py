"""Flags, enums and codes: values that have no order."""
