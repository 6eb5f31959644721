"""The next frame, from the two before it."""
