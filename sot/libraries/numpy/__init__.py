"""NumPy: its arrays, stand-ins for them, and their values."""
