"""What is installed with schemac, and runs on a generated package's copy of the core.

The tools use only the core's public names, and the core reaches them through `need`.
"""
