"""The model contract, and one folder a model."""
