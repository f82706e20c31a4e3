"""Asking the real compiler where it breaks, and holding the predictions against its answer."""
