"""The executor on stand-ins, which `explain` and dry runs use, and the search of paths."""
