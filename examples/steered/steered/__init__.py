"""The next frame, from one frame and the label of its video."""
