"""Paddle: its tensors, stand-ins for them, and their values."""
