"""Tells the systems that run a job about its crash, each in the way that it expects."""
