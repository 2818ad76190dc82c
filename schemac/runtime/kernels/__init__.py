"""Numba kernels. They know no schema, so they are compiled once per machine.

Modules here import nothing from outside this folder: `jit.py` loads a copy of it.
"""
