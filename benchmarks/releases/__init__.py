"""Finds out what each release of PyTorch breaks on, by asking it."""
