"""Checks on the values in arrays: overflow, NaN and float16 saturation."""
