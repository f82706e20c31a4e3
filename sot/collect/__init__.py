"""The collector of statistics and events; breakpoints."""
