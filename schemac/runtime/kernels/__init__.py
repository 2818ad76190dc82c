"""Numba kernels. They know no schema, and import nothing from outside this folder."""
