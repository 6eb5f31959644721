# Walks through Matterport3D, rendered with Habitat: one folder of frames for each, under its split's folder.
layout: frames
size: 256
lossless: true
cuts: false
splits:
  train: {match: train/*}
  val: {match: val/*}
  test: {match: test/*}
