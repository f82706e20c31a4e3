"""Breakpoints and the log: the run stands still while the user's action or debugger has it."""
