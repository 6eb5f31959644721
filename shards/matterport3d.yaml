# Pairs of views of Matterport3D, rendered with Habitat: SPLIT/000000/im0.png and im1.png.
layout: tuples
files:
  - "{name}/im0.png"
  - "{name}/im1.png"
size: 256
lossless: true
cuts: false
splits:
  train: {match: train/*}
  val: {match: val/*}
  test: {match: test/*}
