"""Places, findings and events, as plain data. They hold text and numbers, never user objects."""
