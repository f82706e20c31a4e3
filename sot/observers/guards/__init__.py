"""Guards decide whether a call is enough like one already traced to run natively."""
