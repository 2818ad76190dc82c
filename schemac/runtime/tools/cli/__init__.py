"""The command line of a generated package."""
