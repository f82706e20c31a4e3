"""The rules of `torch.compile`, as tables."""
