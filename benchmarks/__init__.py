"""Measurements of `sot`. A real package, so that no installed `benchmarks` takes its place."""
