"""`trace` and `explain`, which join the simulator to adapters, targets and reports."""
