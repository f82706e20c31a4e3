"""One simulated call, the `Run`, and the parts of it that every kind of run has."""
