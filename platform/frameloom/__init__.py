"""Train, tune and register video-synthesis models on Ray."""

__version__ = "0.1.0"
