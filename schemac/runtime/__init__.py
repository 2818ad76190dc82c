"""The code that generated packages share. It is private: import from a package."""
