"""Our clips in the caller's own training loop. Nothing here sets up Ray or PyTorch: they are the caller's."""
