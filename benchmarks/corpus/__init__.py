"""Code with known graph breaks, the oracles that label it, and the scorers of `sot` on it."""

import logging
import warnings


def silence() -> None:
    """Hide the libraries' warnings and logs, which would bury what a command prints."""
    warnings.simplefilter("ignore")
    logging.disable(logging.WARNING)
