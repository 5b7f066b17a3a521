"""Reads a stack as a person would: whose code each frame is, what is plumbing, and what repeats."""
