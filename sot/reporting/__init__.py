"""Reports and tables, and their renderings."""
