"""The Video Autoencoder: a static scene and its camera's motion, from unlabelled video."""
