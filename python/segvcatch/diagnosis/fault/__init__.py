"""Causes that the faulting instruction or its address shows."""
