"""Which videos go to train, val and test, and which are copies of each other."""
