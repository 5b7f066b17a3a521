"""Catch a native crash of this process and explain it."""

__version__ = "0.1.0"
