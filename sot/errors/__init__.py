"""The reason classes, the error classes and the mirror of Python's exception tree."""
