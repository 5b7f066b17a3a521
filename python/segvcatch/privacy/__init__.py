"""Keeps secrets out of everything that is printed, stored or sent. docs/privacy.md has the rules."""
