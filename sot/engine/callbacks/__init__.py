"""Python code that C calls during a traced call, like the `__hash__` of a key.

The simulator cannot take such a call over. So a native call whose operands may lead to one is
watched, and each function that it enters is examined on stand-ins just before it really runs.
"""
