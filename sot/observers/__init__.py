"""The parts of a run that take notes. None imports another."""
