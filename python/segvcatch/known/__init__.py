"""Tables of what is known about other software. They hold no reasoning about a dump."""
