"""How fast your machines train, and how that scales."""

__version__ = "0.1.0"
