"""Monkey-Net (Siarohin et al., CVPR 2019): animates a still picture with the motion of a video."""
