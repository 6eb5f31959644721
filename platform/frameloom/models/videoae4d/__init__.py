"""The 4D Video Autoencoder: voxel flow on a frozen Video Autoencoder, for new moments as well as new views."""
