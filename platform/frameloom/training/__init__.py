"""The one step loop and its checkpoints. Needs PyTorch only."""
