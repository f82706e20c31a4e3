"""PyTorch: its tensors, stand-ins for them, and their values."""
