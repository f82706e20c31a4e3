"""The rules of Paddle SOT, as tables."""
