"""The arms that only the compiler takes, and those that only an eager run does."""
