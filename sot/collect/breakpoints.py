"""Breakpoints on classes of breaks and errors, and on lines."""

ACTIVE: list[object] = []
"""While this holds anything, every call is simulated."""
