"""The code that generated packages share. It is private: import from a package.

Each folder imports only those before it:
schema, kernels, data, formats, leaves, nn, blend.
"""

from .imports import attach_tools

attach_tools()
