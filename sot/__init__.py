"""Find every graph break of a function by simulating its opcodes."""
