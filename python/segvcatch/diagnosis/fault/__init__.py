"""Causes that the faulting instruction, its address or its inputs show."""
